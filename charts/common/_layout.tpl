{{/* Which pods there are, and where. */}}

{{/* As JSON, `sets`: every StatefulSet's name, role, zone and replicas, in the order in which they roll. */}}
{{- define "geminga.layout" -}}
{{- $sets := list -}}
{{- $members := .Values.metastore.layout | replace "single" "1" | splitList "-" -}}
{{- if gt (len $members) (len .Values.zones) -}}
  {{- fail (printf "metastore.layout %s needs %d zones, and zones has %d" .Values.metastore.layout (len $members) (len .Values.zones)) -}}
{{- end -}}
{{- range $role := include "geminga.roles" . | fromJsonArray -}}
  {{- $values := get $.Values $role.name -}}
  {{- range $zone, $_ := $values.inZone -}}
    {{- if not (has $zone $.Values.zones) -}}
      {{- fail (printf "%s.inZone names %q, which is not in zones" $role.name $zone) -}}
    {{- end -}}
  {{- end -}}
  {{- range $index, $zone := $.Values.zones -}}
    {{- $replicas := dig "inZone" $zone (dig "perZone" 1 $values) $values -}}
    {{- if eq $role.name "metastore" -}}
      {{- $replicas = lt $index (len $members) | ternary (slice $members (min $index (len $members)) | first) 0 -}}
    {{- end -}}
    {{- $name := printf "%s-%s-%s" (include "geminga.prefix" $) $role.name (include "geminga.fit" (dict "size" 14 "text" $zone)) -}}
    {{- if int $replicas -}}
      {{- $sets = append $sets (dict "name" $name "role" $role "zone" $zone "replicas" (int $replicas)) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- dict "sets" $sets | toJson -}}
{{- end -}}

{{/*
The metastore's addresses: `all`, or the first of each zone. Those are enough to find the others, and are the same for
1-1-1 and 2-2-1, so that a change between them rolls no other role.
*/}}
{{- define "geminga.metastore" -}}
{{- $addresses := list -}}
{{- range $set := (include "geminga.layout" .root | fromJson).sets -}}
  {{- if eq $set.role.name "metastore" -}}
    {{- range until (ternary (int $set.replicas) 1 $.all) -}}
      {{- $addresses = append $addresses (printf "%s-%d.%s:7100" $set.name . (include "geminga.podDomain" (dict "root" $.root "role" "metastore"))) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- sortAlpha $addresses | join "," -}}
{{- end -}}

{{/* The values that an upgrade must not change. The hook before it compares them with those on the StatefulSets. */}}
{{- define "geminga.fixed" -}}
{{- $fixed := dict "kubernetes.domain" .Values.kubernetes.domain "security.enabled" (toString .Values.security.enabled) -}}
{{- range $role := include "geminga.roles" . | fromJsonArray -}}
  {{- $fixed = merge $fixed (default dict $role.fixed) -}}
  {{- with (get $.Values $role.name).storage -}}
    {{- $_ := set $fixed (printf "%s.storage.size" $role.name) .size -}}
    {{- $_ := set $fixed (printf "%s.storage.className" $role.name) .className -}}
  {{- end -}}
{{- end -}}
{{- toJson $fixed -}}
{{- end -}}
