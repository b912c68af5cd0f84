# Prometheus alert rules for workers that are scraped as the job `ripplecast`.
# The thresholds assume the default `refit_interval_s` and `snapshot_interval_s`.
groups:
  - name: ripplecast
    rules:
      - alert: RipplecastWorkerDown
        expr: up{job="ripplecast"} == 0 or absent(up{job="ripplecast"})
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: A worker is not running. The last line of its log gives the reason.

      - alert: RipplecastWorkerNotReady
        expr: ripplecast_ready == 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: A worker cannot serve queries. Its /readyz gives the reason.

      - alert: RipplecastWorkerRestarting
        expr: changes(process_start_time_seconds{job="ripplecast"}[30m]) >= 3
        labels: { severity: warning }
        annotations:
          summary: A worker has restarted three times in 30 minutes.

      # A worker usually finds a gap as it starts, before its first scrape, so `increase` alone would miss it.
      - alert: RipplecastInputLost
        expr: >-
          increase(ripplecast_input_gaps_total[1h]) > 0
          or (ripplecast_input_gaps_total > 0 and on (job, instance) time() - process_start_time_seconds < 3600)
        labels: { severity: critical }
        annotations:
          summary: Events of {{ $labels.stream }} were lost before they were read. A dead letter gives the offsets.

      # Every worker reports the lag of the whole deployment. A backfill's lag is high, but falls.
      - alert: RipplecastLagNotFalling
        expr: max by (job, topic) (ripplecast_lag > 1000 and delta(ripplecast_lag[10m]) >= 0 and min_over_time(ripplecast_lag[10m]) > 1000)
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: The workers are not catching up on {{ $labels.topic }}.

      - alert: RipplecastManyRejections
        expr: >-
          sum by (job) (rate(ripplecast_dead_letters_total[15m]))
          > 0.01 * sum by (job) (rate(ripplecast_messages_total[15m]))
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: More than 1% of the events are rejected. The Health view counts them by reason.

      - alert: RipplecastBackgroundJobFailing
        expr: increase(ripplecast_failures_total[20m]) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: The job {{ $labels.work }} keeps failing. The worker's log gives the reason.

      - alert: RipplecastErasureOverdue
        expr: max by (job, stream, shard) (ripplecast_erasure_pending) == 1
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: The journal of {{ $labels.stream }} has held erased users for an hour. See the notes in Health.

      - alert: RipplecastFitStale
        expr: >-
          time() - max by (job) (ripplecast_refitted_at_seconds > 0) > 7200
          and on (job) sum by (job) (increase(ripplecast_events_total{stream!="feedback"}[30m])) > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: Visits and clicks arrive, but the network fit is hours old.

      - alert: RipplecastForecastsMiscalibrated
        expr: min by (job) (ripplecast_forecast_coverage) < 0.6
        for: 1d
        labels: { severity: warning }
        annotations:
          summary: Fewer than 60% of recent outcomes are inside the 80% interval.
