{{- if .Values.keda.enabled }}
{{- $name := include "seatrial.name" . }}
{{- $bundled := ternary "" (printf "%s-nats-peers.%s.svc:8222" $name .Release.Namespace) (ne .Values.nats.externalUrl "") }}
{{- $endpoint := .Values.keda.monitoringEndpoint | default $bundled | required "An external NATS needs keda.monitoringEndpoint." }}
{{- range $service, $stage := dict "quantizer" "quantize" "deployer" "deploy" "stress-checker" "stress-check" "scorer" "score" "profiler" "profile" }}
{{- $own := include "seatrial.service" (list $ $service) | fromJson }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {{- include "seatrial.metadata" (list $ $service) | nindent 2 }}
spec:
  scaleTargetRef: {name: {{ $name }}-{{ $service }}}
  # Never none: the scaler needs the consumer, which the service creates.
  minReplicaCount: {{ max 1 $own.replicas }}
  maxReplicaCount: {{ max $own.maxReplicas $own.replicas }}
  triggers:
    - type: nats-jetstream
      metadata:
        natsServerMonitoringEndpoint: {{ quote $endpoint }}
        account: {{ quote $.Values.keda.account }}
        stream: SUBMISSIONS
        consumer: ready-{{ $stage }}
        lagThreshold: {{ quote $.Values.keda.lagThreshold }}
{{- end }}
{{- end }}
