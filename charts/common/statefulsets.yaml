{{- /* One for each role and zone. A pod's whole configuration is in its own arguments, so it never changes. */ -}}
{{- $metastore := include "geminga.metastore" (dict "root" $ "all" false) }}
{{- range $set := (include "geminga.layout" . | fromJson).sets }}
{{- $role := $set.role }}
{{- $values := get $.Values $role.name }}
{{- $secrets := dict "root" $ "kind" (ternary "access" "node" (hasKey $role "servesClients")) "hasDisk" (hasKey $values "storage") }}
{{- $own := dict "app.kubernetes.io/component" $role.name "geminga/zone" $set.zone }}
{{- $selector := include "geminga.selector" $ | fromYaml | merge (deepCopy $own) }}
{{- $isExternal := and $role.servesClients $.Values.external.enabled }}
{{- $scheme := include "geminga.httpScheme" $ | upper }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $set.name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "geminga.labels" $ | nindent 4 }}
    {{- toYaml $own | nindent 4 }}
  annotations:
    {{- range $key, $value := include "geminga.fixed" $ | fromJson }}
    fixed.geminga/{{ $key }}: {{ quote $value }}
    {{- end }}
spec:
  replicas: {{ int $set.replicas }}
  serviceName: {{ include "geminga.prefix" $ }}-{{ $role.name }}-pods
  # A new metastore starts only once all its members run.
  podManagementPolicy: Parallel
  # Kubernetes would roll every zone at once. The hook `roll` replaces the pods in its place.
  updateStrategy: {type: OnDelete}
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (dict) $selector $.Values.podLabels | toYaml | nindent 8 }}
      {{- with merge (dict) $values.podAnnotations $.Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "geminga.podSettings" $ | nindent 6 }}
      {{- include "geminga.scheduling" $values | nindent 6 }}
      automountServiceAccountToken: false
      # A node takes up to 20 s to hand over its work.
      terminationGracePeriodSeconds: 30
      {{- $zone := empty $.Values.zoneLabel | ternary dict (dict $.Values.zoneLabel $set.zone) }}
      {{- with merge $zone $values.nodeSelector }}
      nodeSelector: {{- toYaml . | nindent 8 }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- toYaml $selector | nindent 14 }}
      volumes: {{ include "geminga.volumes" $secrets }}
      {{- if ne $role.name "metastore" }}
      initContainers:
        - name: wait
          {{- include "geminga.container" $ | nindent 10 }}
          args:
            - kube
            - wait
            - --metastore={{ $metastore }}
            {{- include "geminga.flags" $role.waitsFor | indent 12 }}
            {{- include "geminga.nodeFlags" $ | indent 12 }}
          resources: {{ toJson $values.resources }}
          volumeMounts: {{ include "geminga.mounts" (dict "root" $ "kind" "hook") }}
      {{- end }}
      containers:
        - name: {{ $role.name }}
          {{- include "geminga.container" $ | nindent 10 }}
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          args:
            - {{ $role.name }}
            - --name=$(POD_NAME)
            - --zone={{ $set.zone }}
            - {{ printf "--bind=%s" (eq $.Values.bind "pod" | ternary "$(POD_IP)" $.Values.bind) | quote }}
            - --advertise=$(POD_NAME).{{ include "geminga.podDomain" (dict "root" $ "role" $role.name) }}
            {{- if eq $role.name "metastore" }}
            - --members={{ include "geminga.metastore" (dict "root" $ "all" true) }}
            {{- else }}
            - --metastore={{ $metastore }}
            {{- end }}
            {{- if $secrets.hasDisk }}
            - --data-dir=/var/lib/geminga/{{ $role.name }}
            {{- end }}
            {{- include "geminga.nodeFlags" $ | indent 12 }}
            {{- if $.Values.security.enabled }}
            - --tls-cert=/etc/geminga/server/tls.crt
            - --tls-key=/etc/geminga/server/tls.key
            {{- else }}
            - --allow-unauthenticated
            {{- end }}
            {{- if $role.servesClients }}
            {{- include "geminga.accessFlags" $ | indent 12 }}
            {{- end }}
            {{- if $isExternal }}
            - --listener-ports=external=6651
            {{- end }}
            {{- if and $isExternal (eq $role.name "broker") }}
            - --advertised-listeners=external:{{ include "geminga.serviceScheme" $ }}://$(POD_NAME).{{ $.Values.external.domain }}:6651
            {{- end }}
            {{- $log := dict "log" $.Values.log.level "log-format" $.Values.log.format }}
            {{- include "geminga.flags" (merge (deepCopy $values.config) (default dict $role.flags) $log) | indent 12 }}
          ports:
            {{- range $name, $port := $role.ports }}
            - {name: {{ $name }}, containerPort: {{ int $port }}}
            {{- end }}
            {{- if $isExternal }}
            - {name: external, containerPort: 6651}
            {{- end }}
          # /live answers from the first moment, even while a disk is replayed, so no startup probe is needed.
          livenessProbe:
            httpGet: {path: /live, port: http, scheme: {{ $scheme }}}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /ready, port: http, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 3
          resources: {{ toJson $values.resources }}
          volumeMounts: {{ include "geminga.mounts" $secrets }}
  {{- with $values.storage }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote .size }}}
  {{- end }}
{{- end }}
