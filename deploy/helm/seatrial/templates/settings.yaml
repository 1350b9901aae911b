{{- $name := include "seatrial.name" . }}
{{- $workloadEnv := dict }}
{{- range $key, $value := .Values.workloadEnv }}
{{- $_ := set $workloadEnv $key (include "seatrial.text" $value) }}
{{- end }}
{{- $settings := dict
  "HOME" "/tmp"
  "HF_HUB_DISABLE_TELEMETRY" "1"
  "SEATRIAL_HEALTH_HOST" "0.0.0.0"
  "SEATRIAL_HEALTH_PORT" "8080"
  "SEATRIAL_NATS_URL" (.Values.nats.externalUrl | default (printf "tls://%s-nats.%s.svc:4222" $name .Release.Namespace))
  "SEATRIAL_GATEWAY_URL" (printf "http://%s-gateway.%s.svc" $name .Release.Namespace)
  "SEATRIAL_STREAM_REPLICAS" .Values.nats.streamReplicas
  "SEATRIAL_S3_ENDPOINT" .Values.s3.endpoint
  "SEATRIAL_S3_REGION" .Values.s3.region
  "SEATRIAL_S3_BUCKET" .Values.s3.bucket
  "SEATRIAL_S3_SECRET_NAME" (include "seatrial.s3Secret" .)
  "SEATRIAL_HUB_SECRET_NAME" .Values.hub.existingSecret
  "SEATRIAL_RUNTIME" "kubernetes"
  "SEATRIAL_NAMESPACE" .Release.Namespace
  "SEATRIAL_INSTALLATION" $name
  "SEATRIAL_KSERVE_MODE" .Values.kserve.mode
  "SEATRIAL_KNATIVE_FEATURES" .Values.kserve.knativeFeatures
  "SEATRIAL_CPU_IMAGE" (include "seatrial.image" (list . "cpu"))
  "SEATRIAL_GPU_IMAGE" (include "seatrial.image" (list . "gpu"))
  "SEATRIAL_WORKLOAD_SERVICE_ACCOUNT" (printf "%s-workload" $name)
  "SEATRIAL_WORKLOAD_ENV" $workloadEnv
  "SEATRIAL_PROMETHEUS_URL" .Values.monitoring.prometheusUrl
  "SEATRIAL_HARDWARE" .Values.hardware.default
  "SEATRIAL_HARDWARE_PROFILES" .Values.hardware.profiles
  "SEATRIAL_GPU_BUDGETS" .Values.hardware.gpuBudgets
}}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "seatrial.metadata" (list . "settings") | nindent 2 }}
data:
  {{- range $key, $value := mergeOverwrite $settings .Values.env }}
  {{ $key }}: {{ include "seatrial.text" $value | quote }}
  {{- end }}
