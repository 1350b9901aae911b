{{- $it := list . "gateway" }}
{{- /* With --reuse-values, an upgrade has none of the defaults that its release lacked. */}}
{{- $service := .Values.gateway.service | default dict }}
apiVersion: v1
kind: Service
metadata:
  {{- include "seatrial.metadata" $it | nindent 2 }}
  annotations: {{ toJson $service.annotations }}
spec:
  type: {{ $service.type | default "ClusterIP" }}
  selector: {{- include "seatrial.selector" $it | nindent 4 }}
  ports:
    - {name: http, port: 80, targetPort: http}
{{- with .Values.gateway.ingress }}
{{- if .enabled }}
{{- $host := required "An Ingress needs gateway.ingress.host." .host }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "seatrial.metadata" $it | nindent 2 }}
  annotations: {{ toJson .annotations }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .tlsSecret }}
  tls:
    - {hosts: [{{ quote $host }}], secretName: {{ quote . }}}
  {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend: {service: {name: {{ include "seatrial.name" $ }}-gateway, port: {name: http}}}
{{- end }}
{{- end }}
{{- if not .Values.gateway.existingSecret }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace (include "seatrial.keysSecret" .)).data }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "seatrial.metadata" (list . "keys") | nindent 2 }}
data: {{ $kept | default (dict "admins" (dict "admin" (randAlphaNum 40) | toJson | b64enc)) | toJson }}
{{- end }}
