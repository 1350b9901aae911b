{{- $name := include "seatrial.name" . }}
{{- $run := list "get" "list" "watch" "create" "patch" "delete" }}
{{- /* The manager may read its webhooks' Secrets, the gateway its providers', and nobody any other. The deployer's sweep removes Jobs, and starts none. */}}
{{- $grants := dict
  "quantizer" (dict "jobs" $run)
  "deployer" (dict "servers" $run "jobs" (list "get" "list" "watch" "delete") "secrets" (list "delete"))
  "deployment-manager" (dict "webhooks" .Values.webhooks)
  "gateway" (dict "secrets" (list "create" "delete") "providers" .Values.providers)
  "profiler" (dict "servers" $run)
}}
{{- range $account := append (keys (include "seatrial.components" . | fromJson) | sortAlpha) "workload" }}
{{- $it := list $ $account }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "seatrial.metadata" $it | nindent 2 }}
  {{- if has $account (list "quantizer" "deployer" "scorer" "profiler" "gateway" "recorder" "workload") }}
  {{- $initializer := ternary (include "seatrial.s3Annotations" $ | fromYaml) dict (eq $account "workload") }}
  annotations: {{ merge (deepCopy $.Values.s3.serviceAccountAnnotations) $initializer | toJson }}
  {{- end }}
automountServiceAccountToken: {{ hasKey $grants $account }}
{{- with $.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- with get $grants $account }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "seatrial.metadata" $it | nindent 2 }}
rules:
  {{- if or .jobs .servers }}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  {{- end }}
  {{- range .webhooks }}
  - {apiGroups: [""], resources: [secrets], resourceNames: [{{ print $name ".token.webhook." . | quote }}], verbs: [get]}
  {{- end }}
  {{- range .providers }}
  {{- $stored := list (print $name ".token.provider." (replace "_" "." .)) (print $name ".token." .) }}
  - {apiGroups: [""], resources: [secrets], resourceNames: {{ toJson $stored }}, verbs: [get]}
  {{- end }}
  {{- with .secrets }}
  - {apiGroups: [""], resources: [secrets], verbs: {{ toJson . }}}
  {{- end }}
  {{- if eq $account "quantizer" }}
  - {apiGroups: [""], resources: [events], verbs: [list]}
  {{- end }}
  {{- with .jobs }}
  - {apiGroups: [batch], resources: [jobs], verbs: {{ toJson . }}}
  {{- end }}
  {{- with .servers }}
  {{- if or (eq $.Values.kserve.mode "None") (eq $account "deployer") }}
  - {apiGroups: [""], resources: [services], verbs: [get, create, patch]}
  {{- end }}
  {{- if eq $.Values.kserve.mode "None" }}
  - {apiGroups: [apps], resources: [deployments], verbs: {{ toJson . }}}
  - {apiGroups: [keda.sh], resources: [scaledobjects], verbs: [get, create, patch]}
  {{- else }}
  - {apiGroups: [serving.kserve.io], resources: [inferenceservices], verbs: {{ toJson . }}}
  {{- end }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "seatrial.metadata" $it | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-{{ $account }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}-{{ $account }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
{{- end }}
