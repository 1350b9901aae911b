{{- if not .Values.nats.externalUrl }}
{{- $name := include "seatrial.name" . }}
{{- if gt (int .Values.nats.streamReplicas) (int .Values.nats.replicas) }}
{{- fail "nats.streamReplicas cannot be more than nats.replicas." }}
{{- end }}
{{- /* A client may publish the inbound subjects, read the streams, and keep consumers of its own. */}}
{{- $allow := list "submission.created" "submission.requested.*" "submission.wake.*.*" "submission.feedback" "$JS.API.INFO" "$JS.API.STREAM.NAMES" "$JS.FC.>" }}
{{- $consuming := list "$JS.API.CONSUMER.CREATE" "$JS.API.CONSUMER.DURABLE.CREATE" "$JS.API.CONSUMER.DELETE" "$JS.API.CONSUMER.MSG.NEXT" "$JS.ACK" }}
{{- /* A consumer without a name, as nats-py's `subscribe` makes one, is created at the stream's own subject. */}}
{{- range list "$JS.API.STREAM.INFO" "$JS.API.STREAM.MSG.GET" "$JS.API.CONSUMER.CREATE" }}
{{- $allow = append $allow (print . ".*") }}
{{- end }}
{{- range append $consuming "$JS.API.CONSUMER.INFO" }}
{{- $allow = append $allow (print . ".*.>") }}
{{- end }}
{{- /* It may not read the services' secrets or the request log's rows, or touch the services' consumers. */}}
{{- $deny := list }}
{{- range $stream := list "SEED" "SECRET" "TRANSIT" }}
{{- $deny = append $deny (print "$JS.API.STREAM.MSG.GET." $stream) }}
{{- range $consuming }}
{{- $deny = concat $deny (list (print . "." $stream) (print . "." $stream ".>")) }}
{{- end }}
{{- end }}
{{- $consumers := list "intake" "requests" "outcomes" "releases" "flow" "repeats" "labels" "tokens" "sources" "wake" "gc" "health" "backtest" }}
{{- range list "quantize" "fidelity" "mirror" "deploy" "stress-check" "score" "profile" "evaluate" "teardown" }}
{{- $consumers = append $consumers (print "ready-" .) }}
{{- end }}
{{- range $name, $values := .Values.stages }}
{{- range $values.names | default (list $name) }}
{{- $consumers = append $consumers (print "ready-" .) }}
{{- end }}
{{- end }}
{{- range $receiver := .Values.webhooks }}
{{- range list "status" "health" "alias" }}
{{- $consumers = append $consumers (print "webhook-" $receiver "-" .) }}
{{- end }}
{{- end }}
{{- range $consumer := $consumers }}
{{- range $consuming }}
{{- $deny = concat $deny (list (print . ".SUBMISSIONS." $consumer) (print . ".SUBMISSIONS." $consumer ".>")) }}
{{- end }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "seatrial.metadata" (list . "nats") | nindent 2 }}
data:
  nats.conf: |
    server_name: $POD_NAME
    listen: 0.0.0.0:4222
    http: 0.0.0.0:8222

    jetstream {
      store_dir: "/var/lib/nats"
      # By default the limit is three quarters of what was free at the start, however much is stored. The volume is the
      # limit instead, also after it has been enlarged.
      max_file_store: 1024TB
      {{- with .Values.nats.syncInterval }}
      sync_interval: {{ quote . }}
      {{- end }}
    }

    tls {
      cert_file: "/etc/nats-tls/tls.crt"
      key_file: "/etc/nats-tls/tls.key"
    }
    {{- if gt (int .Values.nats.replicas) 1 }}

    cluster {
      name: {{ quote $name }}
      listen: 0.0.0.0:6222
      no_advertise: true
      routes: [
        {{- range until (int .Values.nats.replicas) }}
        "nats://{{ $name }}-nats-{{ . }}.{{ $name }}-nats-peers.{{ $.Release.Namespace }}.svc:6222"
        {{- end }}
      ]
      # Peers prove themselves to each other with this certificate.
      tls {
        cert_file: "/etc/nats-tls/tls.crt"
        key_file: "/etc/nats-tls/tls.key"
        ca_file: "/etc/nats-tls/ca.crt"
      }
    }
    {{- end }}

    ONLY_FOR_SERVICES: {{ toRawJson $deny }}

    authorization {
      users: [
        {user: services, password: $SERVICES_PASSWORD}
        {{- range $user, $more := dict "client" list "operator" (list "seatrial.control.pause.*" "seatrial.control.replay.*.*" "seatrial.index.flow" "seatrial.index.gc.operator") }}
        {
          user: {{ $user }}
          password: ${{ upper $user }}_PASSWORD
          permissions {
            publish {allow: {{ concat $allow $more | toRawJson }}, deny: $ONLY_FOR_SERVICES}
            subscribe {allow: ["_INBOX.>", "submission.>"], deny: ["_INBOX.services.>"]}
          }
        }
        {{- end }}
      ]
    }
{{- end }}
