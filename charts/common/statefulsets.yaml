{{- /* One for each role and zone. A pod's whole configuration is in its own arguments, so it never changes. */ -}}
{{- $metastore := include "geminga.metastore" (dict "root" $ "all" false) }}
{{- range $set := (include "geminga.layout" . | fromJson).sets }}
{{- $role := $set.role }}
{{- $values := get $.Values $role.name }}
{{- $secrets := dict "root" $ "kind" (ternary "access" "node" (hasKey $role "servesClients")) "hasDisk" (hasKey $values "storage") "keepsObjects" $role.keepsObjects }}
{{- $own := dict "app.kubernetes.io/component" $role.name "geminga/zone" $set.zone }}
{{- $selector := include "geminga.selector" $ | fromYaml | merge (deepCopy $own) }}
{{- $isExternal := and $role.servesClients $.Values.external.enabled }}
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
      {{- include "geminga.placement" (dict "root" $ "values" $values "zone" $set.zone "selector" $selector) | nindent 6 }}
      volumes: {{ include "geminga.volumes" $secrets }}
      {{- if ne $role.name "metastore" }}
      initContainers: {{- include "geminga.wait" (dict "root" $ "values" $values "flags" $role.waitsFor) | nindent 8 }}
      {{- end }}
      containers:
        - name: {{ $role.name }}
          {{- include "geminga.container" $ | nindent 10 }}
          env: {{- include "geminga.env" $secrets | nindent 12 }}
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
            {{- include "geminga.serverFlags" $ | indent 12 }}
            {{- if $role.keepsObjects }}
            {{- include "geminga.objectFlags" $ | indent 12 }}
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
            {{- if $role.ports.kafka }}
            - --kafka-port={{ int $role.ports.kafka }}
              {{- if $isExternal }}
            - --kafka-listener-ports=external=9094
              {{- end }}
              {{- if and $isExternal (eq $role.name "broker") }}
            - --advertised-listeners=external:kafka://$(POD_NAME).{{ $.Values.external.domain }}:9094
              {{- end }}
            {{- end }}
            {{- $log := dict "log" $.Values.log.level "log-format" $.Values.log.format }}
            {{- include "geminga.flags" (merge (deepCopy $values.config) (default dict $role.flags) $log) | indent 12 }}
          ports:
            {{- range $name, $port := $role.ports }}
            - {name: {{ $name }}, containerPort: {{ int $port }}}
            {{- end }}
            {{- if $isExternal }}
            - {name: external, containerPort: 6651}
              {{- if $role.ports.kafka }}
            - {name: external-kafka, containerPort: 9094}
              {{- end }}
            {{- end }}
          {{- include "geminga.probes" $ | nindent 10 }}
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
