{{- with .Values.s3 }}
{{- if ne (empty .accessKey) (empty .secretKey) }}
{{- fail "Give both s3.accessKey and s3.secretKey, or neither." }}
{{- end }}
{{- if and .accessKey (not .existingSecret) }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "seatrial.metadata" (list $ "s3") | nindent 2 }}
  annotations: {{- include "seatrial.s3Annotations" $ | nindent 4 }}
data:
  AWS_ACCESS_KEY_ID: {{ b64enc .accessKey | quote }}
  AWS_SECRET_ACCESS_KEY: {{ b64enc .secretKey | quote }}
{{- end }}
{{- end }}
