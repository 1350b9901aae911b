{{- $name := include "seatrial.name" . }}
{{- range $service := keys (include "seatrial.components" . | fromJson) | sortAlpha }}
{{- $it := list $ $service }}
{{- $own := include "seatrial.service" $it | fromJson }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "seatrial.metadata" $it | nindent 2 }}
spec:
  {{- if or (not $.Values.keda.enabled) $own.module (has $service (list "deployment-manager" "gateway" "recorder")) }}
  replicas: {{ $own.replicas }}
  {{- end }}
  selector:
    matchLabels: {{- include "seatrial.selector" $it | nindent 6 }}
  template:
    metadata:
      labels: {{- include "seatrial.labels" $it | nindent 8 }}
      annotations:
        seatrial/settings: {{ print (include (print $.Template.BasePath "/settings.yaml") $) $.Values.s3.accessKey | sha256sum }}
        {{- with $own.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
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
      {{- $drain := ternary (int $.Values.gateway.drainSeconds) 0 (eq $service "gateway") }}
      terminationGracePeriodSeconds: {{ add $drain 40 }}  # Open requests get 30 s.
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
            {{- include "seatrial.credentials" $it | indent 12 }}
            {{- if and (eq $service "scorer") (not (hasKey $own.env "OMP_NUM_THREADS")) }}
            {{- /* torch would count the node's cores. */}}
            {{- $bound := ternary "limits" "requests" (hasKey ($own.resources.limits | default dict) "cpu") }}
            - {name: OMP_NUM_THREADS, valueFrom: {resourceFieldRef: {resource: {{ $bound }}.cpu}}}
            {{- end }}
            {{- if eq $service "gateway" }}
            - {name: SEATRIAL_GATEWAY_HOST, value: 0.0.0.0}
            {{- $url := printf "http://%s-gateway.%s.svc" $name $.Release.Namespace }}
            {{- with $.Values.gateway.ingress }}
            {{- if and .enabled .tlsSecret }}
            {{- $url = print "https://" .host }}
            {{- end }}
            {{- end }}
            - {name: SEATRIAL_ADVERTISED_URL, value: {{ $.Values.gateway.advertisedUrl | default $url | quote }}}
            {{- range $variable, $key := dict "SEATRIAL_API_KEYS" "developers" "SEATRIAL_ADMIN_KEYS" "admins" }}
            - name: {{ $variable }}
              valueFrom: {secretKeyRef: {name: {{ include "seatrial.keysSecret" $ | quote }}, key: {{ $key }}, optional: true}}
            {{- end }}
            {{- end }}
            {{- include "seatrial.ownEnv" $it | indent 12 }}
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
          {{- if $drain }}
          lifecycle: {preStop: {exec: {command: [sleep, {{ quote $drain }}]}}}
          {{- end }}
          resources: {{ toJson $own.resources }}
          securityContext: {{- include "seatrial.confined" $ | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts: {{- include "seatrial.volumeMounts" $it | nindent 12 }}
      volumes: {{- include "seatrial.volumes" $it | nindent 8 }}
---
{{ include "seatrial.disruptionBudget" $it }}
{{- end }}
