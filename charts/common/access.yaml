{{- /* The access point, inside Kubernetes and outside. It leads only to pods that are ready. */ -}}
{{- range $role := include "geminga.roles" . | fromJsonArray }}
{{- if $role.servesClients }}
{{- $selector := include "geminga.selector" $ | fromYaml | merge (dict "app.kubernetes.io/component" $role.name) }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "geminga.prefix" $ }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "geminga.labels" $ | nindent 4 }}
spec:
  selector: {{- toYaml $selector | nindent 4 }}
  ports:
    - {name: pulsar, port: 6650, appProtocol: tcp}
    {{- if $.Values.kafka.enabled }}
    - {name: kafka, port: 9092, appProtocol: tcp}
    {{- end }}
    - {name: http, port: 8080, appProtocol: {{ include "geminga.httpScheme" $ }}}
{{- if $.Values.external.enabled }}
---
{{ include "geminga.externalService" (dict "root" $ "name" (printf "%s-external" (include "geminga.prefix" $)) "selector" $selector) }}
{{- end }}
{{- end }}
{{- end }}
