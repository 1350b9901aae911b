{{- $name := include "seatrial.name" . }}
{{- $natsSecret := include "seatrial.natsSecret" . }}
{{- $natsTls := include "seatrial.natsTlsSecret" . }}
{{- $s3Secret := include "seatrial.s3Secret" . }}
{{- range $service := keys (include "seatrial.components" . | fromJson) | sortAlpha }}
{{- $it := list $ $service }}
{{- $own := include "seatrial.service" $it | fromJson }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "seatrial.metadata" $it | nindent 2 }}
spec:
  {{- if or (not $.Values.keda.enabled) $own.module (has $service (list "deployment-manager" "gateway")) }}
  replicas: {{ $own.replicas }}
  {{- end }}
  selector:
    matchLabels: {{- include "seatrial.selector" $it | nindent 6 }}
  template:
    metadata:
      labels: {{- include "seatrial.labels" $it | nindent 8 }}
      annotations:
        seatrial/settings: {{ print (include (print $.Template.BasePath "/settings.yaml") $) $.Values.s3.accessKey | sha256sum }}
    spec:
      serviceAccountName: {{ $name }}-{{ $service }}
      enableServiceLinks: false  # A Service named seatrial-* would turn into SEATRIAL_* variables.
      securityContext: {{- include "seatrial.user" $ | nindent 8 }}
      topologySpreadConstraints: {{- include "seatrial.spread" $it | nindent 8 }}
      nodeSelector: {{ toJson $own.nodeSelector }}
      tolerations: {{ toJson $own.tolerations }}
      {{- with $own.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      containers:
        - name: {{ $service }}
          image: {{ $own.image | default (include "seatrial.image" (list $ (ternary "cpu" "light" (eq $service "scorer")))) | quote }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          {{- if $own.module }}
          command: [seatrial, run, {{ $own.module | replace "$" "$$" | quote }}]
          {{- else }}
          command: [seatrial-{{ $service }}]
          {{- end }}
          envFrom:
            - configMapRef: {name: {{ $name }}-settings}
            {{- with $own.existingSecret }}
            - secretRef: {name: {{ quote . }}}
            {{- end }}
          env:
            {{- if $natsSecret }}
            - {name: SEATRIAL_NATS_USER, value: services}
            - name: SEATRIAL_NATS_PASSWORD
              valueFrom: {secretKeyRef: {name: {{ quote $natsSecret }}, key: services}}
            {{- end }}
            {{- if $natsTls }}
            - {name: SEATRIAL_NATS_CA_FILE, value: /etc/nats-tls/ca.crt}
            {{- end }}
            {{- if and $s3Secret (has $service (list "quantizer" "scorer" "profiler")) }}
            - name: SEATRIAL_S3_ACCESS_KEY
              valueFrom: {secretKeyRef: {name: {{ quote $s3Secret }}, key: AWS_ACCESS_KEY_ID}}
            - name: SEATRIAL_S3_SECRET_KEY
              valueFrom: {secretKeyRef: {name: {{ quote $s3Secret }}, key: AWS_SECRET_ACCESS_KEY}}
            {{- end }}
            {{- if and $.Values.hub.existingSecret (has $service (list "quantizer" "scorer")) }}
            - name: HF_TOKEN
              valueFrom: {secretKeyRef: {name: {{ quote $.Values.hub.existingSecret }}, key: token}}
            {{- end }}
            {{- if eq $service "gateway" }}
            - {name: SEATRIAL_GATEWAY_HOST, value: 0.0.0.0}
            {{- range $variable, $key := dict "SEATRIAL_API_KEYS" "developers" "SEATRIAL_ADMIN_KEYS" "admins" }}
            - name: {{ $variable }}
              valueFrom: {secretKeyRef: {name: {{ include "seatrial.keysSecret" $ | quote }}, key: {{ $key }}, optional: true}}
            {{- end }}
            {{- end }}
            {{- /* The quantizer reads the same Hub as its Jobs do. */}}
            {{- range $key, $value := merge $own.env (ternary $.Values.workloadEnv dict (eq $service "quantizer")) }}
            - {name: {{ $key }}, value: {{ include "seatrial.text" $value | replace "$" "$$" | quote }}}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 8080}
            {{- if eq $service "gateway" }}
            - {name: http, containerPort: 8000}
            {{- end }}
          startupProbe: {httpGet: {path: /healthz, port: metrics}, periodSeconds: 2, failureThreshold: 60}
          livenessProbe: {httpGet: {path: /healthz, port: metrics}, periodSeconds: 20, timeoutSeconds: 5}
          {{- if eq $service "gateway" }}
          # Without NATS it still serves the deployed models, and tells submitters what is wrong.
          readinessProbe: {tcpSocket: {port: http}, periodSeconds: 5, timeoutSeconds: 5}
          {{- else }}
          readinessProbe: {httpGet: {path: /readyz, port: metrics}, periodSeconds: 5, timeoutSeconds: 5}
          {{- end }}
          resources: {{ toJson $own.resources }}
          securityContext: {{- include "seatrial.confined" $ | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
            {{- if $natsTls }}
            - {name: nats-tls, mountPath: /etc/nats-tls, readOnly: true}
            {{- end }}
      volumes:
        - {name: scratch, emptyDir: {}}
        {{- if $natsTls }}
        - name: nats-tls
          secret: {secretName: {{ quote $natsTls }}, items: [{key: ca.crt, path: ca.crt}]}
        {{- end }}
---
{{ include "seatrial.disruptionBudget" $it }}
{{- end }}
