{{- /* What the hooks may do. No other pod has a token. */ -}}
{{- $name := printf "%s-hooks" (include "geminga.prefix" .) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "geminga.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "geminga.labels" . | nindent 4 }}
{{- $pods := list }}
{{- range $set := (include "geminga.layout" . | fromJson).sets }}
  {{- range until (int $set.replicas) }}{{ $pods = append $pods (printf "%s-%d" $set.name .) }}{{ end }}
{{- end }}
rules:
  - {apiGroups: [apps], resources: [statefulsets], verbs: [list]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods], verbs: [delete], resourceNames: {{ toJson $pods }}}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create], resourceNames: {{ toJson $pods }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "geminga.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
