{{/*
Names and labels. Both charts link to this folder, and each defines:
  geminga.roles      its roles, in the order in which they roll
  geminga.name       what its metastore is initialised as
*/}}

{{/* `text`, if it is a DNS label of up to `size` characters. Otherwise what fits of it, and a hash. */}}
{{- define "geminga.fit" -}}
{{- if and (regexMatch "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$" .text) (le (len .text) .size) -}}
{{- .text -}}
{{- else -}}
{{- regexReplaceAll "[^a-z0-9]" (lower .text) "-" | trunc (sub .size 6 | int) | trimAll "-" }}-{{ sha256sum .text | trunc 5 -}}
{{- end -}}
{{- end -}}

{{/*
The access point's name, with which all others begin. A StatefulSet's may have 52 characters: 24 for this, 12 for a
role and 14 for a zone. A Service's must begin with a letter.
*/}}
{{- define "geminga.prefix" -}}
{{- include "geminga.fit" (dict "size" 24 "text" (regexReplaceAll "^([0-9])" .Release.Name "geminga-${1}")) -}}
{{- end -}}

{{- define "geminga.domain" -}}
{{- .Release.Namespace }}.svc.{{ .Values.kubernetes.domain -}}
{{- end -}}

{{/* Each pod has a name in this domain. Takes `root` and `role`. */}}
{{- define "geminga.podDomain" -}}
{{- include "geminga.prefix" .root }}-{{ .role }}-pods.{{ include "geminga.domain" .root -}}
{{- end -}}

{{- define "geminga.host" -}}
{{- include "geminga.prefix" . }}.{{ include "geminga.domain" . -}}
{{- end -}}

{{- define "geminga.serviceScheme" -}}
{{- ternary "pulsar+ssl" "pulsar" .Values.security.enabled -}}
{{- end -}}

{{- define "geminga.httpScheme" -}}
{{- ternary "https" "http" .Values.security.enabled -}}
{{- end -}}

{{- define "geminga.adminUrl" -}}
{{- include "geminga.httpScheme" . }}://{{ include "geminga.host" . }}:8080
{{- end -}}

{{- define "geminga.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/* Not for pods, which a new version of the chart alone must not roll. */}}
{{- define "geminga.labels" -}}
{{ include "geminga.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" | trunc 63 | quote }}
{{- end -}}
