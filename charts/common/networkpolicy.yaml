{{- /* Who may connect to the release's pods. Their own connections are not limited. */ -}}
{{- with .Values.networkPolicy }}
{{- if .enabled }}
{{- if and $.Values.monitoring.serviceMonitor (not .scrapers) }}
  {{- fail "networkPolicy would keep Prometheus out: name its pods in networkPolicy.scrapers" }}
{{- end }}
{{- $prefix := include "geminga.prefix" $ }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $prefix }}-nodes
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "geminga.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/instance: {{ $.Release.Name | quote }}
    matchExpressions:
      - {key: app.kubernetes.io/name, operator: In, values: [{{ $.Chart.Name }}, geminga-compactor]}
  policyTypes: [Ingress]
  ingress:
    # Of any release in this namespace, since the clusters of a region and its lookup nodes talk to each other.
    - from:
        - podSelector:
            matchExpressions:
              - {key: app.kubernetes.io/name, operator: In, values: [geminga-cluster, geminga-region, geminga-compactor, geminga-hook]}
        {{- range .nodes }}
        - {{ toJson . }}
        {{- end }}
    {{- with .scrapers }}
    - from: {{ toJson . }}
      ports: [{port: http}]
    {{- end }}
{{- range $role := include "geminga.roles" $ | fromJsonArray }}
{{- if $role.servesClients }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $prefix }}-clients
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "geminga.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "geminga.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $role.name }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        {{- range $name, $_ := omit $role.ports "nodes" }}
        - port: {{ $name }}
        {{- end }}
      {{- with $.Values.networkPolicy.clients }}
      from: {{ toJson . }}
      {{- end }}
    {{- if $.Values.external.enabled }}
    # A load balancer hides where a client is. external.sourceRanges limits that.
    - ports:
        - port: external
        {{- if $.Values.kafka.enabled }}
        - port: external-kafka
        {{- end }}
        {{- if $.Values.external.admin }}
        - port: http
        {{- end }}
    {{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
