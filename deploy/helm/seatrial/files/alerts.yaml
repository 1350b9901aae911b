# Prometheus rules. The chart narrows `namespace=~".*"` to its own namespace.
groups:
  - name: seatrial
    rules:
      - alert: SeatrialServiceDown
        expr: |
          count by (namespace, consumer) (max_over_time(seatrial_queue_lag{namespace=~".*"}[1d]))
          unless count by (namespace, consumer) (seatrial_queue_lag{namespace=~".*"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica serves the consumer {{ $labels.consumer }}.
          runbook: docs/how-to/runbooks.md#seatrialservicedown
      - alert: SeatrialBusUnreachable
        expr: max by (namespace) (seatrial_bus_connected{namespace=~".*"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No service can reach NATS.
          runbook: docs/how-to/runbooks.md#seatrialbusunreachable
      - alert: SeatrialPlatformFailures
        expr: |
          sum by (namespace, stage) (increase(seatrial_stage_outcomes_total{namespace=~".*", fault="platform"}[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.stage }} stage has failed runs by the platform's fault.
          runbook: docs/how-to/runbooks.md#seatrialplatformfailures
      - alert: SeatrialOutage
        expr: sum by (namespace, stage) (max_over_time(seatrial_stage_waiting{namespace=~".*", cause="outage"}[3m])) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The {{ $labels.stage }} stage waits for S3, the Hub or the cluster.
          runbook: docs/how-to/runbooks.md#seatrialoutage
      - alert: SeatrialQueueStuck
        expr: max by (namespace, consumer) (seatrial_queue_lag{namespace=~".*"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The queue of {{ $labels.consumer }} has not been empty for an hour.
          runbook: docs/how-to/runbooks.md#seatrialqueuestuck
      - alert: SeatrialStagePaused
        expr: max by (namespace, stage) (seatrial_stage_paused{namespace=~".*"}) > 0
        for: 4h
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.stage }} stage has been paused for four hours.
          runbook: docs/how-to/runbooks.md#seatrialstagepaused
      - alert: SeatrialStageHasNoWorker
        expr: min by (namespace, stage) (seatrial_stage_absent{namespace=~".*"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.stage }} stage has no worker, and runs wait for it.
          runbook: docs/how-to/runbooks.md#seatrialstagehasnoworker
      - alert: SeatrialGpusExhausted
        expr: max by (namespace, pool) (seatrial_gpus{namespace=~".*", state="waiting"}) > 0
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: Runs have waited for pool {{ $labels.pool }} for two hours.
          runbook: docs/how-to/runbooks.md#seatrialgpusexhausted
      - alert: SeatrialTeardownStuck
        expr: |
          sum by (namespace) (increase(seatrial_stage_retries_total{namespace=~".*", stage="teardown"}[15m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A teardown keeps failing, and its GPUs stay in use.
          runbook: docs/how-to/runbooks.md#seatrialteardownstuck
      - alert: SeatrialSweepHalted
        expr: max by (namespace) (seatrial_sweep_halted{namespace=~".*"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The stream and the cluster disagree, so the sweep removes nothing.
          runbook: docs/how-to/runbooks.md#seatrialsweephalted
      - alert: SeatrialHandlerErrors
        expr: sum by (namespace, consumer) (increase(seatrial_handler_errors_total{namespace=~".*"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The consumer {{ $labels.consumer }} has met events that it cannot handle.
          runbook: docs/how-to/runbooks.md#seatrialhandlererrors
      - alert: SeatrialDeadLetters
        expr: max by (namespace) (seatrial_dead_letters{namespace=~".*"}) > 0
        labels: {severity: warning}
        annotations:
          summary: A service kept failing on a message, and has set it aside.
          runbook: docs/how-to/runbooks.md#seatrialdeadletters
      - alert: SeatrialModelUnhealthy
        expr: max by (namespace) (seatrial_unhealthy_models{namespace=~".*"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A deployed model has not answered for 15 minutes.
          runbook: docs/how-to/runbooks.md#seatrialmodelunhealthy
      - alert: SeatrialAliasDegraded
        expr: max by (namespace, alias) (seatrial_alias_degraded{namespace=~".*"}) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The model behind an alias has not answered for 2 minutes, so only a fallback can.
          runbook: docs/how-to/runbooks.md#seatrialaliasdegraded
      - alert: SeatrialBusNotStoring
        expr: max by (namespace) (seatrial_bus_stalled{namespace=~".*"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: NATS refuses or ignores the services' calls, as when its disk is full.
          runbook: docs/how-to/runbooks.md#seatrialbusnotstoring
      - alert: SeatrialRecorderBehind
        expr: |
          max by (namespace) (seatrial_log_backlog_seconds{namespace=~".*"}) > 60
          or (
            count by (namespace) (max_over_time(seatrial_log_backlog_seconds{namespace=~".*"}[1d]))
            unless count by (namespace) (seatrial_log_backlog_seconds{namespace=~".*"})
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The recorder is down or cannot keep up, so new requests are not in the request log.
          runbook: docs/how-to/runbooks.md#seatrialrecorderbehind
      - alert: SeatrialRecordsDropped
        expr: |
          sum by (namespace, reason) (
            increase(seatrial_log_dropped_total{namespace=~".*", reason=~"buffer_full|unreadable"}[15m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: Records of requests have been lost ({{ $labels.reason }}).
          runbook: docs/how-to/runbooks.md#seatrialrecordsdropped
