{{- /* For `helm test`. Each check runs with the account and the variables of a service that depends on it. */}}
{{- $name := include "seatrial.name" . }}
{{- range $service, $checks := dict "deployer" (list "bus" "bucket" "runtime" "cluster") "quantizer" (list "bucket" "hub") }}
{{- $it := list $ $service }}
{{- $own := include "seatrial.service" $it | fromJson }}
---
apiVersion: v1
kind: Pod
metadata:
  name: {{ $name }}-test-{{ $service }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- include "seatrial.labels" (list $ "test") | nindent 4 }}
  annotations: {helm.sh/hook: test, helm.sh/hook-delete-policy: before-hook-creation}
spec:
  restartPolicy: Never
  serviceAccountName: {{ $name }}-{{ $service }}
  enableServiceLinks: false
  securityContext: {{- include "seatrial.user" $ | nindent 4 }}
  nodeSelector: {{ toJson $own.nodeSelector }}
  tolerations: {{ toJson $own.tolerations }}
  containers:
    - name: doctor
      image: {{ include "seatrial.image" (list $ "light") | quote }}
      imagePullPolicy: {{ $.Values.image.pullPolicy }}
      command: [seatrial, doctor{{ range $checks }}, --only, {{ . }}{{ end }}]
      envFrom:
        - configMapRef: {name: {{ $name }}-settings}
      env:
        {{- include "seatrial.credentials" $it | indent 8 }}
        {{- include "seatrial.ownEnv" $it | indent 8 }}
      resources: {{ toJson $own.resources }}
      securityContext: {{- include "seatrial.confined" $ | nindent 8 }}
      terminationMessagePolicy: FallbackToLogsOnError
      volumeMounts: {{- include "seatrial.volumeMounts" $it | nindent 8 }}
  volumes: {{- include "seatrial.volumes" $it | nindent 4 }}
{{- end }}
