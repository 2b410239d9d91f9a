{{- /* For each role, the names of its pods, and one disruption budget over all its zones. */ -}}
{{- range $role := include "geminga.roles" . | fromJsonArray }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "geminga.prefix" $ }}-{{ $role.name }}-pods
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "geminga.labels" $ | nindent 4 }}
    app.kubernetes.io/component: {{ $role.name }}
    geminga/service: pods
spec:
  clusterIP: None
  # Nodes must find each other in order to become ready.
  publishNotReadyAddresses: true
  selector:
    {{- include "geminga.selector" $ | nindent 4 }}
    app.kubernetes.io/component: {{ $role.name }}
  ports:
    {{- range $name, $port := $role.ports }}
    - {name: {{ $name }}, port: {{ int $port }}, appProtocol: tcp}
    {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "geminga.prefix" $ }}-{{ $role.name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "geminga.labels" $ | nindent 4 }}
spec:
  maxUnavailable: 1
  # One that serves nobody must not hold up the drain of its machine.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "geminga.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $role.name }}
{{- end }}
