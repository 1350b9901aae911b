{{- with .Values.s3 }}
{{- if ne (empty .accessKey) (empty .secretKey) }}
{{- fail "Give both s3.accessKey and s3.secretKey, or neither." }}
{{- end }}
{{- if and .accessKey (not .existingSecret) }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "seatrial.metadata" (list $ "s3") | nindent 2 }}
  # KServe's storage initializer takes its settings from here.
  annotations:
    serving.kserve.io/s3-region: {{ .region | quote }}
    {{- if .endpoint }}
    serving.kserve.io/s3-endpoint: {{ (urlParse .endpoint).host | quote }}
    serving.kserve.io/s3-usehttps: {{ ternary "1" "0" (hasPrefix "https:" .endpoint) | quote }}
    serving.kserve.io/s3-usevirtualbucket: "0"
    {{- end }}
data:
  AWS_ACCESS_KEY_ID: {{ b64enc .accessKey | quote }}
  AWS_SECRET_ACCESS_KEY: {{ b64enc .secretKey | quote }}
{{- end }}
{{- end }}
