{{- /* They limit who may connect to each pod. Egress is open: the Hub and S3 may be anywhere. */}}
{{- define "seatrial.admit" -}}
{{- /* A rule without peers would admit everyone. */ -}}
{{- with last . }}
- from: {{ toJson . }}
  {{- with first $ }}
  ports: [{port: {{ . }}}]
  {{- end }}
{{- end }}
{{- end }}

{{- with .Values.networkPolicy }}
{{- if .enabled }}
{{- $components := keys (include "seatrial.components" $ | fromJson) }}
{{- $services := include "seatrial.services" (list $ (append $components "test")) | fromYaml }}
{{- $checks := include "seatrial.services" (list $ (without $components "deployment-manager" "quantizer" "recorder")) | fromYaml }}
{{- $nats := dict "matchLabels" (include "seatrial.selector" (list $ "nats") | fromYaml) }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "seatrial.metadata" (list $ "services") | nindent 2 }}
spec:
  podSelector: {{ toJson $services }}
  policyTypes: [Ingress]
  ingress: {{- include "seatrial.admit" (list 8080 .monitoring) | indent 4 }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "seatrial.metadata" (list $ "gateway") | nindent 2 }}
spec:
  podSelector: {{- include "seatrial.services" (list $ (list "gateway")) | nindent 4 }}
  policyTypes: [Ingress]
  {{- /* The stages call hosted models through the gateway. */}}
  ingress: {{- include "seatrial.admit" (list 8000 (prepend .gatewayClients (dict "podSelector" $checks))) | indent 4 }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "seatrial.metadata" (list $ "jobs") | nindent 2 }}
spec:
  podSelector: {{- include "seatrial.workloads" (list $ (list "quantize" "fidelity" "mirror")) | nindent 4 }}
  policyTypes: [Ingress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "seatrial.metadata" (list $ "predictors") | nindent 2 }}
spec:
  podSelector: {{- include "seatrial.workloads" (list $ (list "deploy" "profile")) | nindent 4 }}
  policyTypes: [Ingress]
  ingress:
    {{- $callers := prepend .predictorClients (dict "podSelector" $checks) }}
    {{- include "seatrial.admit" (list 8080 (concat $callers .monitoring)) | indent 4 }}
    {{- if eq $.Values.kserve.mode "Knative" }}
    {{- /* Knative's own parts use several of its sidecar's ports. In a mesh, callers reach the sidecar directly. */}}
    {{- include "seatrial.admit" (list 0 .knative) | indent 4 }}
    {{- include "seatrial.admit" (list 8012 $callers) | indent 4 }}
    {{- include "seatrial.admit" (list 9091 .monitoring) | indent 4 }}
    {{- end }}
{{- if not $.Values.nats.externalUrl }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "seatrial.metadata" (list $ "nats") | nindent 2 }}
spec:
  podSelector: {{ toJson $nats }}
  policyTypes: [Ingress]
  ingress:
    {{- include "seatrial.admit" (list 4222 (prepend .natsClients (dict "podSelector" $services))) | indent 4 }}
    {{- include "seatrial.admit" (list 6222 (list (dict "podSelector" $nats))) | indent 4 }}
    {{- include "seatrial.admit" (list 8222 .monitoring) | indent 4 }}
{{- end }}
{{- end }}
{{- end }}
