{{- /* Compactors keep nothing and serve nobody, so Kubernetes rolls them by itself. A Deployment for each zone. */ -}}
{{- if .Values.objectStore.url }}
{{- $values := .Values.compactor }}
{{- $prefix := include "geminga.prefix" . }}
{{- $metastore := include "geminga.metastore" (dict "root" $ "all" false) }}
{{- $secrets := dict "root" $ "kind" "node" "keepsObjects" true "catalogSecret" $values.catalogTokenSecret }}
{{- /* Not the release's selector: the hooks do not look after these pods. */}}
{{- $all := dict "app.kubernetes.io/name" "geminga-compactor" "app.kubernetes.io/instance" .Release.Name "app.kubernetes.io/component" "compactor" }}
{{- range $zone := .Values.zones }}
{{- $selector := merge (dict "geminga/zone" $zone) $all }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $prefix }}-compactor-{{ include "geminga.fit" (dict "size" 14 "text" $zone) }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "geminga.labels" $ | nindent 4 }}
spec:
  replicas: {{ int $values.perZone }}
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (dict) $selector $.Values.podLabels | toYaml | nindent 8 }}
      {{- with merge (dict) $values.podAnnotations $.Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "geminga.placement" (dict "root" $ "values" $values "zone" $zone "selector" $selector) | nindent 6 }}
      volumes: {{ include "geminga.volumes" $secrets }}
      initContainers: {{- include "geminga.wait" (dict "root" $ "values" $values) | nindent 8 }}
      containers:
        - name: compactor
          {{- include "geminga.container" $ | nindent 10 }}
          env: {{- include "geminga.env" $secrets | nindent 12 }}
          args:
            - compactor
            - --name=$(POD_NAME)
            - --zone={{ $zone }}
            - {{ printf "--bind=%s" (eq $.Values.bind "pod" | ternary "$(POD_IP)" $.Values.bind) | quote }}
            - --advertise=$(POD_IP)
            - --metastore={{ $metastore }}
            {{- include "geminga.serverFlags" $ | indent 12 }}
            {{- include "geminga.objectFlags" $ | indent 12 }}
            {{- if $values.catalogTokenSecret }}
            - --iceberg-catalog-token-file=/etc/geminga/catalog/token
            {{- end }}
            {{- $log := dict "log" $.Values.log.level "log-format" $.Values.log.format }}
            {{- include "geminga.flags" (merge (deepCopy $values.config) $log) | indent 12 }}
          ports:
            - {name: http, containerPort: 3380}
          {{- include "geminga.probes" $ | nindent 10 }}
          resources: {{ toJson $values.resources }}
          volumeMounts: {{ include "geminga.mounts" $secrets }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $prefix }}-compactor-pods
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "geminga.labels" . | nindent 4 }}
    app.kubernetes.io/component: compactor
    geminga/service: pods
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- toYaml $all | nindent 4 }}
  ports:
    - {name: http, port: 3380, appProtocol: tcp}
{{- end }}
