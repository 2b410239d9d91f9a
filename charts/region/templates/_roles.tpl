{{- define "geminga.name" -}}
{{- default .Release.Name .Values.regionName -}}
{{- end -}}

{{- define "geminga.roles" -}}
{{- $name := include "geminga.name" . -}}
{{- $metastore := dict "name" "metastore" "ports" (dict "nodes" 7100 "http" 7180) -}}
{{- $_ := set $metastore "flags" (dict "cluster" $name) -}}
{{- $_ := set $metastore "fixed" (dict "regionName" $name) -}}
{{- $lookup := dict "name" "lookup" "servesClients" true "ports" (dict "pulsar" 6650 "http" 8080) -}}
{{- if .Values.kafka.enabled }}{{ $_ := set $lookup.ports "kafka" 9092 }}{{ end -}}
{{- list $metastore $lookup | toJson -}}
{{- end -}}
