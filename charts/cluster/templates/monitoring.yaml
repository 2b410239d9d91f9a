{{- with .Values.monitoring }}
{{- if .alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "geminga.prefix" $ }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- merge (include "geminga.labels" $ | fromYaml) .labels | toYaml | nindent 4 }}
spec: {{- $.Files.Get "files/alerts.yml" | required "the chart lacks files/alerts.yml" | nindent 2 }}
{{- end }}
{{- if .dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "geminga.prefix" $ }}-dashboard
  namespace: {{ $.Release.Namespace | quote }}
  # Grafana's sidecar loads the ConfigMaps that have this label.
  labels: {{- merge (include "geminga.labels" $ | fromYaml) .labels (dict "grafana_dashboard" "1") | toYaml | nindent 4 }}
data:
  geminga.json: {{ $.Files.Get "files/grafana-dashboard.json" | required "the chart lacks files/grafana-dashboard.json" | toJson }}
{{- end }}
{{- end }}
