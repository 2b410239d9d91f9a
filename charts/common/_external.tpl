{{/* A Service for clients outside Kubernetes. Takes `root`, `selector`, `name`, and `isPod` if it is one pod's. */}}
{{- define "geminga.externalService" -}}
{{- $external := .root.Values.external -}}
{{- $host := printf "%s.%s" (.isPod | default false | ternary .name (include "geminga.prefix" .root)) $external.domain -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ .name }}
  namespace: {{ .root.Release.Namespace | quote }}
  labels: {{- include "geminga.labels" .root | nindent 4 }}
  annotations: {{- merge (dict "external-dns.alpha.kubernetes.io/hostname" $host) $external.annotations | toYaml | nindent 4 }}
spec:
  type: {{ $external.type }}
  {{- if .isPod }}
  # A broker is given topics a moment before Kubernetes knows that it is ready.
  publishNotReadyAddresses: true
  {{- end }}
  {{- with $external.sourceRanges }}
  loadBalancerSourceRanges: {{ toJson . }}
  {{- end }}
  selector: {{- toYaml .selector | nindent 4 }}
  ports:
    - {name: external, port: 6651, appProtocol: tcp}
    {{- if .root.Values.kafka.enabled }}
    - {name: external-kafka, port: 9094, appProtocol: tcp}
    {{- end }}
    {{- if and $external.admin (not .isPod) }}
    - {name: http, port: 8080, appProtocol: {{ include "geminga.httpScheme" .root }}}
    {{- end }}
{{- end -}}
