{{- $it := list . "gateway" }}
apiVersion: v1
kind: Service
metadata: {{- include "seatrial.metadata" $it | nindent 2 }}
spec:
  selector: {{- include "seatrial.selector" $it | nindent 4 }}
  ports:
    - {name: http, port: 80, targetPort: http}
{{- if not .Values.gateway.existingSecret }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace (include "seatrial.keysSecret" .)).data }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "seatrial.metadata" (list . "keys") | nindent 2 }}
data: {{ $kept | default (dict "admins" (dict "admin" (randAlphaNum 40) | toJson | b64enc)) | toJson }}
{{- end }}
