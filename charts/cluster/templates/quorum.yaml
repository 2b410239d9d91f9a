{{- /* Makes no object. It does the sums that a schema cannot: whether the bookies suffice for the default quorum. */ -}}
{{- $quorum := .Values.broker.defaultQuorum -}}
{{- $parts := splitList "-" $quorum -}}
{{- $ensemble := index $parts 0 | int -}}
{{- $writes := index $parts 1 | int -}}
{{- $acks := index $parts 2 | int -}}
{{- if or (gt $ensemble 32) (gt $writes $ensemble) (gt $acks $writes) -}}
  {{- fail (printf "broker.defaultQuorum %s is not valid: it needs 32 >= ensemble >= write quorum >= ack quorum" $quorum) -}}
{{- end -}}
{{- $bookies := list -}}
{{- $brokers := 0 -}}
{{- range (include "geminga.layout" . | fromJson).sets -}}
  {{- if eq .role.name "bookie" }}{{ $bookies = append $bookies (int .replicas) }}{{ end -}}
  {{- if eq .role.name "broker" }}{{ $brokers = add $brokers .replicas }}{{ end -}}
{{- end -}}
{{- /* No zone may hold an ack quorum of an entry's copies, so only so many of its bookies count. */ -}}
{{- $total := 0 -}}
{{- $counted := 0 -}}
{{- $largest := 0 -}}
{{- range $bookies -}}
  {{- $share := or (lt $acks 2) (lt (len $bookies) 2) | ternary . (min . (sub $acks 1)) -}}
  {{- $total = add $total . -}}
  {{- $counted = add $counted $share -}}
  {{- $largest = max $largest $share -}}
{{- end -}}
{{- if not $brokers -}}
  {{- fail "there is no broker: raise broker.perZone" -}}
{{- else if lt $total $ensemble -}}
  {{- fail (printf "broker.defaultQuorum %s needs %d bookies, and there are %d" $quorum $ensemble $total) -}}
{{- else if lt $counted $writes -}}
  {{- fail (printf "broker.defaultQuorum %s would put an ack quorum in one zone: add zones, or lower the write quorum to %d" $quorum $counted) -}}
{{- else if and (lt (sub $counted $largest) $acks) (not .Values.allowUnsafeLayout) -}}
  {{- fail (printf "without one zone, too few bookies are left for broker.defaultQuorum %s: add bookies, use 3-3-2, or set allowUnsafeLayout" $quorum) -}}
{{- end -}}
