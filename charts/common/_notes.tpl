{{- define "geminga.notes" -}}
{{- $prefix := include "geminga.prefix" . -}}
Service URL:  {{ include "geminga.serviceScheme" . }}://{{ include "geminga.host" . }}:6650
Admin URL:    {{ include "geminga.adminUrl" . }}
{{- if .Values.external.enabled }}
From outside: {{ include "geminga.serviceScheme" . }}://{{ $prefix }}.{{ .Values.external.domain }}:6651
{{- end }}
{{- if .Values.kafka.enabled }}
Kafka:        {{ include "geminga.host" . }}:9092
{{- if .Values.external.enabled }}, and from outside {{ $prefix }}.{{ .Values.external.domain }}:9094{{ end }}
{{- end }}
Console:      {{ include "geminga.httpScheme" . }}://localhost:8080/console/, after
              kubectl --namespace {{ .Release.Namespace }} port-forward service/{{ $prefix }} 8080
{{ if .Values.security.enabled }}
The certificate in the Secret {{ .Values.security.serverSecret }} must have these names:
  {{ include "geminga.host" . }}
  {{- range include "geminga.roles" . | fromJsonArray }}{{ if eq .name "broker" }}
  *.{{ include "geminga.podDomain" (dict "root" $ "role" .name) }}
  {{- end }}{{ end }}
  {{- if .Values.external.enabled }}
  *.{{ .Values.external.domain }}
  {{- end }}
{{- else }}
WARNING: security is off. Whoever reaches a pod may read, change and delete everything.
{{- end }}
{{- if .Values.allowUnsafeLayout }}

WARNING: allowUnsafeLayout is set. The loss of a zone, and even an upgrade, may stop this release.
{{- end }}
{{- end -}}
