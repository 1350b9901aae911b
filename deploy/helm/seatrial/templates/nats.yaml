{{- if not .Values.nats.externalUrl }}
{{- $name := include "seatrial.name" . }}
{{- $it := list . "nats" }}
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "seatrial.metadata" $it | nindent 2 }}
spec:
  serviceName: {{ $name }}-nats-peers
  replicas: {{ .Values.nats.replicas }}
  podManagementPolicy: Parallel  # None is ready before a majority runs.
  selector:
    matchLabels: {{- include "seatrial.selector" $it | nindent 6 }}
  template:
    metadata:
      labels: {{- include "seatrial.selector" $it | nindent 8 }}
      annotations:
        seatrial/settings: {{ (include (print .Template.BasePath "/nats-config.yaml") . | fromYaml).data | toJson | sha256sum }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {{- include "seatrial.user" . | nindent 8 }}
      topologySpreadConstraints: {{- include "seatrial.spread" $it | nindent 8 }}
      containers:
        - name: nats
          image: {{ quote .Values.nats.image }}
          command: [nats-server, --config, /etc/nats/nats.conf]
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            {{- range list "services" "operator" "client" }}
            - name: {{ upper . }}_PASSWORD
              valueFrom: {secretKeyRef: {name: {{ include "seatrial.natsSecret" $ | quote }}, key: {{ . }}}}
            {{- end }}
          ports:
            - {name: client, containerPort: 4222}
            - {name: cluster, containerPort: 6222}
            - {name: monitor, containerPort: 8222}
          # A server that restarts must have caught up before the next one goes.
          startupProbe: {httpGet: {path: /healthz, port: monitor}, periodSeconds: 5, timeoutSeconds: 5, failureThreshold: 180}
          livenessProbe: {httpGet: {path: "/healthz?js-enabled-only=true", port: monitor}, periodSeconds: 30, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: "/healthz?js-server-only=true", port: monitor}, timeoutSeconds: 5}
          resources: {{ toJson .Values.nats.resources }}
          securityContext: {{- include "seatrial.confined" . | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/nats, readOnly: true}
            - {name: tls, mountPath: /etc/nats-tls, readOnly: true}
            - {name: data, mountPath: /var/lib/nats}
      volumes:
        - {name: config, configMap: {name: {{ $name }}-nats}}
        - {name: tls, secret: {secretName: {{ include "seatrial.natsTlsSecret" . | quote }}}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: {{ quote .Values.nats.storage }}}}
        {{- with .Values.nats.storageClassName }}
        storageClassName: {{ quote . }}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- include "seatrial.metadata" $it | nindent 2 }}
spec:
  selector: {{- include "seatrial.selector" $it | nindent 4 }}
  ports:
    - {name: client, port: 4222, appProtocol: tcp}
---
apiVersion: v1
kind: Service
metadata: {{- include "seatrial.metadata" (list . "nats-peers") | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "seatrial.selector" $it | nindent 4 }}
  ports:
    - {name: cluster, port: 6222, appProtocol: tcp}
    - {name: monitor, port: 8222}
---
{{ include "seatrial.disruptionBudget" $it }}
{{- end }}
