{{- /*
The Jobs before and after a change. No pod waits for either, so `helm --wait` cannot deadlock on them. Helm runs those
of the revision that it is going to, so a rollback is a change like any other.
*/ -}}
{{- $prefix := include "geminga.prefix" . }}
{{- $secrets := dict "root" $ "kind" "hook" }}
{{- $rollout := .Values.rollout }}
{{- $roles := list }}
{{- $sets := list }}
{{- range (include "geminga.layout" . | fromJson).sets }}
  {{- $roles = append $roles .role.name }}
  {{- $sets = append $sets (printf "%s=%d" .name (int .replicas)) }}
{{- end }}
{{- range $step, $events := dict "prepare" "pre-upgrade,pre-rollback" "roll" "post-install,post-upgrade,post-rollback" }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $prefix }}-{{ $step }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "geminga.labels" $ | nindent 4 }}
  annotations:
    helm.sh/hook: {{ $events }}
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  activeDeadlineSeconds: {{ int $rollout.deadlineSeconds }}
  # The step itself waits for whatever may pass, so a failure is final, unless its machine was drained.
  backoffLimit: 0
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
  template:
    metadata:
      # Not the release's selector: this is none of the pods that it looks after.
      labels: {{- merge (dict "app.kubernetes.io/name" "geminga-hook" "app.kubernetes.io/instance" $.Release.Name) $.Values.podLabels | toYaml | nindent 8 }}
      {{- with merge (dict) $rollout.podAnnotations $.Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "geminga.podSettings" $ | nindent 6 }}
      {{- include "geminga.scheduling" $rollout | nindent 6 }}
      {{- with $rollout.nodeSelector }}
      nodeSelector: {{- toYaml . | nindent 8 }}
      {{- end }}
      restartPolicy: Never
      serviceAccountName: {{ $prefix }}-hooks
      volumes: {{ include "geminga.volumes" $secrets }}
      containers:
        - name: {{ $step }}
          {{- include "geminga.container" $ | nindent 10 }}
          args:
            - kube
            - {{ $step }}
            - --api-server={{ $.Values.kubernetes.apiServer }}
            - --namespace={{ $.Release.Namespace }}
            - --selector=app.kubernetes.io/name={{ $.Chart.Name }},app.kubernetes.io/instance={{ $.Release.Name }}
            - --sets={{ join "," $sets }}
            - --metastore={{ include "geminga.metastore" (dict "root" $ "all" false) }}
            - --patience={{ $rollout.patience }}
            {{- include "geminga.nodeFlags" $ | indent 12 }}
            {{- if has "bookie" $roles }}
            - --admin-url={{ include "geminga.adminUrl" $ }}
            - --repair-window={{ $rollout.repairWindow }}
            {{- end }}
            {{- if eq $step "prepare" }}
              {{- range $key, $value := include "geminga.fixed" $ | fromJson }}
            - {{ printf "--fixed=%s=%s" $key $value | quote }}
              {{- end }}
            {{- else }}
            - --pause={{ $rollout.pause }}
              {{- include "geminga.flags" (dict "repair-delay" $rollout.repairDelay "ignore-under-replicated" $rollout.ignoreUnderReplicated) | indent 12 }}
              {{- if dig "region" "adminUrl" "" $.Values.AsMap }}
              {{- include "geminga.flags" (dict "region-url" $.Values.region.adminUrl "cordoned" $.Values.region.cordoned) | indent 12 }}
              {{- end }}
            {{- end }}
          resources: {{ toJson $rollout.resources }}
          volumeMounts: {{ include "geminga.mounts" $secrets }}
{{- end }}
