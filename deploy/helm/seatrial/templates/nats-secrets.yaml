{{- /* What an earlier install generated is kept. */}}
{{- if not .Values.nats.externalUrl }}
{{- $name := include "seatrial.name" . }}
{{- $namespace := .Release.Namespace }}
{{- if not .Values.nats.existingSecret }}
{{- $kept := (lookup "v1" "Secret" $namespace (include "seatrial.natsSecret" .)).data | default dict }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "seatrial.metadata" (list . "nats-users") | nindent 2 }}
data:
  {{- range list "services" "operator" "client" }}
  {{ . }}: {{ get $kept . | default (randAlpha 40 | b64enc) | quote }}
  {{- end }}
{{- end }}
{{- if not .Values.nats.existingTlsSecret }}
{{- $data := (lookup "v1" "Secret" $namespace (include "seatrial.natsTlsSecret" .)).data }}
{{- if not $data }}
{{- $hosts := list "localhost" (print $name "-nats") (print $name "-nats." $namespace) }}
{{- range list "svc" "svc.cluster.local" }}
{{- $hosts = concat $hosts (list (print $name "-nats." $namespace "." .) (print "*." $name "-nats-peers." $namespace "." .)) }}
{{- end }}
{{- $authority := genCA (print $name "-nats-ca") 3650 }}
{{- $cert := genSignedCert (print $name "-nats") (list "127.0.0.1") (concat $hosts .Values.nats.extraHosts) 3650 $authority }}
{{- $data = dict "ca.crt" (b64enc $authority.Cert) "tls.crt" (b64enc $cert.Cert) "tls.key" (b64enc $cert.Key) }}
{{- end }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "seatrial.metadata" (list . "nats-tls") | nindent 2 }}
type: kubernetes.io/tls
data: {{- toYaml $data | nindent 2 }}
{{- end }}
{{- end }}
