{{- define "geminga.name" -}}
{{- default .Release.Name .Values.clusterName -}}
{{- end -}}

{{- define "geminga.roles" -}}
{{- $name := include "geminga.name" . -}}
{{- $number := kindIs "invalid" .Values.clusterNumber | ternary "" (int .Values.clusterNumber | toString) -}}
{{- $metastore := dict "name" "metastore" "ports" (dict "nodes" 7100 "http" 7180) -}}
{{- $_ := set $metastore "flags" (dict "cluster" $name "cluster-number" (compact (list $number))) -}}
{{- $_ := set $metastore "fixed" (dict "clusterName" $name "clusterNumber" $number) -}}
{{- $bookie := dict "name" "bookie" "ports" (dict "nodes" 3181 "http" 3180) -}}
{{- $autorecovery := dict "name" "autorecovery" "ports" (dict "http" 3280) -}}

{{- /* A broker starts once it could write with a zone down: one that restarts during an outage must not wait for its end. */ -}}
{{- $acks := splitList "-" .Values.broker.defaultQuorum | last | int -}}
{{- $zones := 0 -}}
{{- range .Values.zones }}{{ if dig "inZone" . $.Values.bookie.perZone $.Values.bookie }}{{ $zones = add1 $zones | min 2 }}{{ end }}{{ end -}}
{{- $broker := dict "name" "broker" "servesClients" true "ports" (dict "pulsar" 6650 "http" 8080 "nodes" 6660) -}}
{{- $_ := set $broker "flags" (dict "default-quorum" .Values.broker.defaultQuorum "min-fault-domains" $zones) -}}
{{- $_ := set $broker "waitsFor" (dict "bookies" $acks "zones" (min $zones $acks)) -}}
{{- with .Values.objectStore -}}
  {{- if and $.Values.kafka.enabled (not .url) }}{{ fail "kafka.enabled needs objectStore.url" }}{{ end -}}
  {{- if and .url (eq (empty .secret) (empty .instanceMetadataUrl)) }}{{ fail "objectStore needs either secret or instanceMetadataUrl" }}{{ end -}}
  {{- $_ := set $broker "keepsObjects" (not (empty .url)) -}}
{{- end -}}
{{- if .Values.kafka.enabled }}{{ $_ := set $broker.ports "kafka" 9092 }}{{ end -}}
{{- list $metastore $bookie $autorecovery $broker | toJson -}}
{{- end -}}
