{{- define "seatrial.name" -}}
{{- $name := ternary .Release.Name (printf "%s-seatrial" .Release.Name) (contains "seatrial" .Release.Name) -}}
{{- if or (gt (len $name) 40) (contains "." $name) -}}
{{- fail "The release's name may have no dot, and with `-seatrial` at most 40 characters." -}}
{{- end -}}
{{- $name -}}
{{- end -}}

{{/* The templates that take a list take the root and a component's name. */}}
{{- define "seatrial.selector" -}}
app.kubernetes.io/name: seatrial
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{- define "seatrial.labels" -}}
{{ include "seatrial.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end -}}

{{- define "seatrial.metadata" -}}
name: {{ include "seatrial.name" (first .) }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{- include "seatrial.labels" . | nindent 2 }}
{{- end -}}

{{/* Selects the pods of the services named after the root. */}}
{{- define "seatrial.services" -}}
matchLabels:
  app.kubernetes.io/name: seatrial
  app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
matchExpressions:
  - {key: app.kubernetes.io/component, operator: In, values: {{ last . | sortAlpha | toJson }}}
{{- end -}}

{{- define "seatrial.workloads" -}}
matchLabels:
  seatrial/installation: {{ include "seatrial.name" (first .) }}
matchExpressions:
  - {key: seatrial/stage, operator: In, values: {{ last . | toJson }}}
{{- end -}}

{{- define "seatrial.image" -}}
{{- $root := first . -}}
{{ $root.Values.image.repository }}-{{ last . }}:{{ $root.Values.image.tag | default $root.Chart.AppVersion }}
{{- end -}}

{{- define "seatrial.service" -}}
{{- $values := (first .).Values -}}
{{ mergeOverwrite (deepCopy $values.serviceDefaults) (get (include "seatrial.components" (first .) | fromJson) (last .)) | toJson }}
{{- end -}}

{{/* The services, and the worker of each entry of `stages`, with their own values. */}}
{{- define "seatrial.components" -}}
{{- $components := deepCopy .Values.services -}}
{{- range $name, $values := .Values.stages -}}
{{- $_ := set $components (print "stage-" $name) $values -}}
{{- end -}}
{{ toJson $components }}
{{- end -}}

{{- define "seatrial.s3Secret" -}}
{{- .Values.s3.existingSecret | default (ternary (printf "%s-s3" (include "seatrial.name" .)) "" (ne .Values.s3.accessKey "")) -}}
{{- end -}}

{{/* KServe's storage initializer takes its settings from the Secret, or with a role from the service account. */}}
{{- define "seatrial.s3Annotations" -}}
{{- with .Values.s3 -}}
serving.kserve.io/s3-region: {{ .region | quote }}
{{- if .endpoint }}
serving.kserve.io/s3-endpoint: {{ regexReplaceAll "^https?://" .endpoint "" | trimSuffix "/" | quote }}
serving.kserve.io/s3-usehttps: {{ ternary "1" "0" (hasPrefix "https:" .endpoint) | quote }}
serving.kserve.io/s3-usevirtualbucket: "0"
{{- end }}
{{- end }}
{{- end -}}

{{/* The variables that hold a service's credentials. */}}
{{- define "seatrial.credentials" -}}
{{- $root := first . }}
{{- $service := last . }}
{{- with include "seatrial.natsSecret" $root }}
- {name: SEATRIAL_NATS_USER, value: services}
- name: SEATRIAL_NATS_PASSWORD
  valueFrom: {secretKeyRef: {name: {{ quote . }}, key: services}}
{{- end }}
{{- if include "seatrial.natsTlsSecret" $root }}
- {name: SEATRIAL_NATS_CA_FILE, value: /etc/nats-tls/ca.crt}
{{- end }}
{{- $s3Secret := include "seatrial.s3Secret" $root }}
{{- if and $s3Secret (has $service (list "quantizer" "deployer" "scorer" "profiler" "gateway" "recorder")) }}
- name: SEATRIAL_S3_ACCESS_KEY
  valueFrom: {secretKeyRef: {name: {{ quote $s3Secret }}, key: AWS_ACCESS_KEY_ID}}
- name: SEATRIAL_S3_SECRET_KEY
  valueFrom: {secretKeyRef: {name: {{ quote $s3Secret }}, key: AWS_SECRET_ACCESS_KEY}}
{{- end }}
{{- if and $root.Values.hub.existingSecret (has $service (list "quantizer" "scorer")) }}
- name: HF_TOKEN
  valueFrom: {secretKeyRef: {name: {{ quote $root.Values.hub.existingSecret }}, key: token}}
{{- end }}
{{- end -}}

{{/* A service's own variables. The quantizer reads the same Hub as its Jobs do. */}}
{{- define "seatrial.ownEnv" -}}
{{- $own := include "seatrial.service" . | fromJson }}
{{- range $key, $value := merge $own.env (ternary (first .).Values.workloadEnv dict (eq (last .) "quantizer")) }}
- {name: {{ $key }}, value: {{ include "seatrial.text" $value | replace "$" "$$" | quote }}}
{{- end }}
{{- end -}}

{{- define "seatrial.volumes" -}}
- {name: scratch, emptyDir: {}}
{{- with include "seatrial.natsTlsSecret" (first .) }}
- name: nats-tls
  secret: {secretName: {{ quote . }}, items: [{key: ca.crt, path: ca.crt}]}
{{- end }}
{{- range (include "seatrial.service" . | fromJson).volumes }}
- {{ toJson . }}
{{- end }}
{{- end -}}

{{- define "seatrial.volumeMounts" -}}
- {name: scratch, mountPath: /tmp}
{{- if include "seatrial.natsTlsSecret" (first .) }}
- {name: nats-tls, mountPath: /etc/nats-tls, readOnly: true}
{{- end }}
{{- range (include "seatrial.service" . | fromJson).volumeMounts }}
- {{ toJson . }}
{{- end }}
{{- end -}}

{{- define "seatrial.keysSecret" -}}
{{- .Values.gateway.existingSecret | default (printf "%s-keys" (include "seatrial.name" .)) -}}
{{- end -}}

{{- define "seatrial.natsSecret" -}}
{{- .Values.nats.existingSecret | default (ternary "" (printf "%s-nats-users" (include "seatrial.name" .)) (ne .Values.nats.externalUrl "")) -}}
{{- end -}}

{{- define "seatrial.natsTlsSecret" -}}
{{- .Values.nats.existingTlsSecret | default (ternary "" (printf "%s-nats-tls" (include "seatrial.name" .)) (ne .Values.nats.externalUrl "")) -}}
{{- end -}}

{{/* A variable's value as text. Helm reads a number as a float, which would print a large one with an exponent. */}}
{{- define "seatrial.text" -}}
{{- ternary . (toJson .) (kindIs "string" .) -}}
{{- end -}}

{{- define "seatrial.confined" -}}
allowPrivilegeEscalation: false
capabilities: {drop: [ALL]}
readOnlyRootFilesystem: true
{{- end -}}

{{- define "seatrial.user" -}}
runAsNonRoot: true
runAsUser: 10001
runAsGroup: 10001
fsGroup: 10001
seccompProfile: {type: RuntimeDefault}
{{- end -}}

{{- define "seatrial.spread" -}}
- maxSkew: 1
  topologyKey: kubernetes.io/hostname
  whenUnsatisfiable: ScheduleAnyway
  labelSelector:
    matchLabels: {{- include "seatrial.selector" . | nindent 6 }}
{{- end -}}

{{- define "seatrial.disruptionBudget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "seatrial.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "seatrial.selector" . | nindent 6 }}
{{- end -}}
