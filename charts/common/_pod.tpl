{{/* What all pods share, the hooks' too. */}}

{{- define "geminga.podSettings" -}}
# Kubernetes would give a Service named geminga the variable GEMINGA_PORT, which is a setting.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
  {{- with .Values.user }}
  runAsUser: {{ int . }}
  runAsGroup: {{ int . }}
  fsGroup: {{ int . }}
  {{- end }}
  fsGroupChangePolicy: OnRootMismatch
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end -}}

{{- define "geminga.container" -}}
image: {{ printf "%s:%s" .Values.image.repository (default .Chart.AppVersion .Values.image.tag) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
command: [geminga]
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end -}}

{{- define "geminga.scheduling" -}}
{{- with .tolerations }}
tolerations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- end -}}

{{/* Of a server's pod. Takes `root`, its role's `values`, its `zone`, and the `selector` of those that it is spread among. */}}
{{- define "geminga.placement" -}}
{{- include "geminga.podSettings" .root }}
{{- include "geminga.scheduling" .values }}
automountServiceAccountToken: false
# A node takes up to 20 s to hand over its work.
terminationGracePeriodSeconds: 30
{{- $zone := empty .root.Values.zoneLabel | ternary dict (dict .root.Values.zoneLabel .zone) }}
{{- with merge $zone .values.nodeSelector }}
nodeSelector: {{- toYaml . | nindent 2 }}
{{- end }}
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- toYaml .selector | nindent 8 }}
{{- end -}}

{{/* The init container. Takes `root`, its role's `values`, and the `flags` that say what else to wait for. */}}
{{- define "geminga.wait" -}}
- name: wait
  {{- include "geminga.container" .root | nindent 2 }}
  args:
    - kube
    - wait
    - --metastore={{ include "geminga.metastore" (dict "root" .root "all" false) }}
    {{- include "geminga.flags" .flags | indent 4 }}
    {{- include "geminga.nodeFlags" .root | indent 4 }}
  resources: {{ toJson .values.resources }}
  volumeMounts: {{ include "geminga.mounts" (dict "root" .root "kind" "hook") }}
{{- end -}}

{{/* Takes `root` and `keepsObjects`. */}}
{{- define "geminga.env" -}}
- {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
- {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
{{- if .keepsObjects }}
{{- with .root.Values.objectStore.secret }}
- {name: S3_KEY_ID, valueFrom: {secretKeyRef: {name: {{ quote . }}, key: AWS_ACCESS_KEY_ID}}}
{{- end }}
{{- end }}
{{- end -}}

{{- define "geminga.probes" -}}
{{- $scheme := include "geminga.httpScheme" . | upper -}}
# /live answers from the first moment, even while a disk is replayed, so no startup probe is needed.
livenessProbe:
  httpGet: {path: /live, port: http, scheme: {{ $scheme }}}
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /ready, port: http, scheme: {{ $scheme }}}
  periodSeconds: 2
  timeoutSeconds: 2
  failureThreshold: 3
{{- end -}}

{{/*
Items of `args`, from a map of flags. Kubernetes would expand $(NAME) in a value, and Helm reads a whole number as a
float, which prints as 1e+06.
*/}}
{{- define "geminga.flags" -}}
{{- range $flag, $value := . }}
  {{- if kindIs "bool" $value }}
    {{- if $value }}
- {{ printf "--%s" $flag | toJson }}
    {{- end }}
  {{- else if not (kindIs "invalid" $value) }}
    {{- range kindIs "slice" $value | ternary $value (list $value) }}
- {{ printf "--%s=%v" $flag (kindIs "float64" . | ternary (int64 .) .) | replace "$" "$$" | toJson }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end -}}

{{- define "geminga.nodeFlags" -}}
{{- if .Values.security.enabled }}
- --node-cert=/etc/geminga/node/tls.crt
- --node-key=/etc/geminga/node/tls.key
- --node-ca=/etc/geminga/node/ca.crt
{{- end }}
{{- end -}}

{{- define "geminga.serverFlags" -}}
{{- include "geminga.nodeFlags" . }}
{{- if .Values.security.enabled }}
- --tls-cert=/etc/geminga/server/tls.crt
- --tls-key=/etc/geminga/server/tls.key
{{- else }}
- --allow-unauthenticated
{{- end }}
{{- end -}}

{{- define "geminga.objectFlags" -}}
{{- with .Values.objectStore }}
  {{- $flags := dict "object-store" .url "s3-endpoint" .endpoint "s3-region" .region "s3-instance-metadata" .instanceMetadataUrl }}
  {{- range $flag, $value := $flags }}{{ if $value }}{{ include "geminga.flags" (dict $flag $value) }}{{ end }}{{ end }}
  {{- if .secret }}
- --s3-access-key-id=$(S3_KEY_ID)
- --s3-secret-key-file=/etc/geminga/objects/AWS_SECRET_ACCESS_KEY
  {{- end }}
{{- end }}
{{- end -}}

{{- define "geminga.accessFlags" -}}
{{- with .Values.security }}
{{- if .enabled }}
  {{- if not (or .tokens.publicKeys .tokens.secretKeys .clientCaSecret .passwordSecret) }}
    {{- fail "security is on, and takes no credentials: set security.tokens.publicKeys or secretKeys, security.clientCaSecret or security.passwordSecret" }}
  {{- end }}
  {{- range .tokens.publicKeys }}
- --token-public-key=/etc/geminga/tokens/{{ . }}
  {{- end }}
  {{- range .tokens.secretKeys }}
- --token-secret-key=/etc/geminga/tokens/{{ . }}
  {{- end }}
  {{- if .clientCaSecret }}
- --tls-client-ca=/etc/geminga/clients/ca.crt
  {{- end }}
  {{- if .passwordSecret }}
- --password-file=/etc/geminga/passwords/htpasswd
  {{- end }}
  {{- include "geminga.flags" (dict "superusers" .superusers "metrics-roles" $.Values.monitoring.roles) }}
{{- end }}
{{- end }}
{{- end -}}

{{/* As JSON, the Secret and keys of each folder in /etc/geminga, for a `kind` of pod: hook, node or access. */}}
{{- define "geminga.secrets" -}}
{{- $folders := dict -}}
{{- with .root.Values.security -}}
{{- if .enabled -}}
  {{- $_ := set $folders "node" (dict "name" .nodeSecret "keys" (list "tls.crt" "tls.key" "ca.crt")) -}}
  {{- if ne $.kind "hook" -}}
    {{- $_ := set $folders "server" (dict "name" .serverSecret "keys" (list "tls.crt" "tls.key")) -}}
  {{- end -}}
  {{- if eq $.kind "access" -}}
    {{- $keys := concat .tokens.publicKeys .tokens.secretKeys -}}
    {{- if $keys }}{{ $_ := set $folders "tokens" (dict "name" .tokens.secret "keys" $keys) }}{{ end -}}
    {{- with .clientCaSecret }}{{ $_ := set $folders "clients" (dict "name" . "keys" (list "ca.crt")) }}{{ end -}}
    {{- with .passwordSecret }}{{ $_ := set $folders "passwords" (dict "name" . "keys" (list "htpasswd")) }}{{ end -}}
  {{- end -}}
{{- end -}}
{{- end -}}
{{- if .keepsObjects -}}
  {{- with .root.Values.objectStore.secret }}{{ $_ := set $folders "objects" (dict "name" . "keys" (list "AWS_SECRET_ACCESS_KEY")) }}{{ end -}}
{{- end -}}
{{- with .catalogSecret }}{{ $_ := set $folders "catalog" (dict "name" . "keys" (list "token")) }}{{ end -}}
{{- toJson $folders -}}
{{- end -}}

{{/* Whole folders, since Kubernetes does not update a subPath. The group is the pod's fsGroup. */}}
{{- define "geminga.volumes" -}}
{{- $volumes := list -}}
{{- range $folder, $secret := include "geminga.secrets" . | fromJson -}}
  {{- $items := list -}}
  {{- range $secret.keys }}{{ $items = append $items (dict "key" . "path" .) }}{{ end -}}
  {{- $volumes = append $volumes (dict "name" $folder "secret" (dict "secretName" $secret.name "items" $items "defaultMode" 0440)) -}}
{{- end -}}
{{- toJson $volumes -}}
{{- end -}}

{{- define "geminga.mounts" -}}
{{- $mounts := list -}}
{{- range $folder, $_ := include "geminga.secrets" . | fromJson -}}
  {{- $mounts = append $mounts (dict "name" $folder "mountPath" (printf "/etc/geminga/%s" $folder) "readOnly" true) -}}
{{- end -}}
{{- if .hasDisk }}{{ $mounts = append $mounts (dict "name" "data" "mountPath" "/var/lib/geminga") }}{{ end -}}
{{- toJson $mounts -}}
{{- end -}}
