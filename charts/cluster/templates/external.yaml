{{- /* A client talks to the broker that owns its topic, so each needs an address of its own outside. */ -}}
{{- if .Values.external.enabled }}
{{- range $set := (include "geminga.layout" . | fromJson).sets }}
{{- if $set.role.servesClients }}
{{- range until (int $set.replicas) }}
{{- $pod := printf "%s-%d" $set.name . }}
---
{{ include "geminga.externalService" (dict "root" $ "name" $pod "isPod" true "selector" (dict "statefulset.kubernetes.io/pod-name" $pod)) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
