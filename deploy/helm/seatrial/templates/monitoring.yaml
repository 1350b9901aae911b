{{- $it := list . "metrics" }}
apiVersion: v1
kind: Service
metadata: {{- include "seatrial.metadata" $it | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true  # A service that has lost NATS is not ready, and is the one to hear from.
  # NATS's pods match too, and have no port of this name.
  selector:
    app.kubernetes.io/name: seatrial
    app.kubernetes.io/instance: {{ quote .Release.Name }}
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
{{- with .Values.monitoring }}
{{- $metadata := mergeOverwrite (include "seatrial.metadata" $it | fromYaml) (dict "labels" .labels) }}
{{- if .serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- toYaml $metadata | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "seatrial.selector" $it | nindent 6 }}
  endpoints:
    - {port: metrics, path: /metrics}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- toYaml $metadata | nindent 2 }}
spec:
  selector: {{- include "seatrial.workloads" (list $ (list "deploy")) | nindent 4 }}
  podMetricsEndpoints:
    - path: /metrics
      relabelings:
        - {action: keep, sourceLabels: [__meta_kubernetes_pod_container_name], regex: kserve-container}
{{- end }}
{{- if .alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- toYaml $metadata | nindent 2 }}
spec: {{- $.Files.Get "files/alerts.yaml" | replace "namespace=~\".*\"" (printf "namespace=%q" $.Release.Namespace) | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- if .dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "seatrial.metadata" (list $ "dashboard") | nindent 2 }}
    grafana_dashboard: "1"
data:
  seatrial.json: {{ $.Files.Get "files/dashboard.json" | quote }}
{{- end }}
{{- end }}
