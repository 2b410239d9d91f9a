{{- with .Values.monitoring }}
{{- if .serviceMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "geminga.prefix" $ }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- merge (include "geminga.labels" $ | fromYaml) .labels | toYaml | nindent 4 }}
spec:
  # The dashboard and the alerts know a role as `job`, and a pod as `kubernetes_pod_name`.
  jobLabel: app.kubernetes.io/component
  selector:
    matchLabels:
      {{- include "geminga.selector" $ | nindent 6 }}
      geminga/service: pods
  endpoints:
    - port: http
      path: /metrics
      interval: {{ .interval }}
      scheme: {{ include "geminga.httpScheme" $ }}
      # A tenant's series have a `namespace` of their own, which is not Kubernetes'.
      honorLabels: true
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_name], targetLabel: kubernetes_pod_name}
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_label_geminga_zone], targetLabel: zone}
        - {action: replace, targetLabel: cluster, replacement: {{ include "geminga.name" $ | quote }}}
      {{- if $.Values.security.enabled }}
      tlsConfig:
        serverName: {{ include "geminga.host" $ }}
        ca:
          secret: {name: {{ default $.Values.security.serverSecret .caSecret | quote }}, key: ca.crt}
      {{- with .tokenSecret }}
      authorization:
        credentials: {name: {{ quote . }}, key: token}
      {{- end }}
      {{- end }}
{{- end }}
{{- end }}
