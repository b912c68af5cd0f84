# Scenarios for `promtool test rules`, with one sample a minute. Each lists every alert that fires at its time.
rule_files: [../../deploy/alerts.yml]
tests:
  - name: a healthy worker with a falling backlog and one passing failure
    interval: 1m
    input_series:
      - { series: 'up{job="ripplecast"}', values: 1x200 }
      - { series: 'ripplecast_ready{job="ripplecast"}', values: 0x3 1x196 }
      - { series: 'process_start_time_seconds{job="ripplecast"}', values: 0x200 }
      - { series: 'ripplecast_input_gaps_total{job="ripplecast"}', values: 0x200 }
      - { series: 'ripplecast_lag{job="ripplecast"}', values: 9000000-1000x200 }
      - { series: 'ripplecast_messages_total{job="ripplecast"}', values: 0+1000x200 }
      - { series: 'ripplecast_events_total{job="ripplecast", stream="clicks"}', values: 0+1000x200 }
      - { series: 'ripplecast_dead_letters_total{job="ripplecast"}', values: 0+1x200 }
      - { series: 'ripplecast_failures_total{job="ripplecast"}', values: 0x170 1x29 }
      - { series: 'ripplecast_erasure_pending{job="ripplecast"}', values: 0x170 1x29 }
      - { series: 'ripplecast_refitted_at_seconds{job="ripplecast"}', values: 1+60x200 }
      - { series: 'ripplecast_forecast_coverage{job="ripplecast"}', values: 0.8x200 }
    promql_expr_test:
      - { expr: &firing 'count by (alertname) (ALERTS{alertstate="firing"})', eval_time: 200m, exp_samples: [] }

  - name: a gap that is counted before the first scrape
    interval: 1m
    input_series:
      - { series: 'up{job="ripplecast"}', values: 1x70 }
      - { series: 'process_start_time_seconds{job="ripplecast"}', values: 0x70 }
      - { series: 'ripplecast_input_gaps_total{job="ripplecast"}', values: 1x70 }
    promql_expr_test:
      - { expr: *firing, eval_time: 2m, exp_samples: [{ labels: '{alertname="RipplecastInputLost"}', value: 1 }] }
      - { expr: *firing, eval_time: 70m, exp_samples: [] }

  - name: every fault at once
    interval: 1m
    input_series:
      - { series: 'up{job="ripplecast"}', values: 0x1500 }
      - { series: 'ripplecast_ready{job="ripplecast"}', values: 0x1500 }
      - { series: 'process_start_time_seconds{job="ripplecast"}', values: 0+1x1500 }
      - { series: 'ripplecast_input_gaps_total{job="ripplecast"}', values: 0x1490 1x9 }
      - { series: 'ripplecast_lag{job="ripplecast"}', values: 5000x1500 }
      - { series: 'ripplecast_messages_total{job="ripplecast"}', values: 0+1000x1500 }
      - { series: 'ripplecast_events_total{job="ripplecast", stream="clicks"}', values: 0+900x1500 }
      - { series: 'ripplecast_dead_letters_total{job="ripplecast"}', values: 0+100x1500 }
      - { series: 'ripplecast_failures_total{job="ripplecast"}', values: 0+1x1500 }
      - { series: 'ripplecast_erasure_pending{job="ripplecast"}', values: 1x1500 }
      - { series: 'ripplecast_refitted_at_seconds{job="ripplecast"}', values: 1x1500 }
      - { series: 'ripplecast_forecast_coverage{job="ripplecast"}', values: 0.5x1500 }
    promql_expr_test:
      - expr: *firing
        eval_time: 1500m
        exp_samples:
          - { labels: '{alertname="RipplecastWorkerDown"}', value: 1 }
          - { labels: '{alertname="RipplecastWorkerNotReady"}', value: 1 }
          - { labels: '{alertname="RipplecastWorkerRestarting"}', value: 1 }
          - { labels: '{alertname="RipplecastInputLost"}', value: 1 }
          - { labels: '{alertname="RipplecastLagNotFalling"}', value: 1 }
          - { labels: '{alertname="RipplecastManyRejections"}', value: 1 }
          - { labels: '{alertname="RipplecastBackgroundJobFailing"}', value: 1 }
          - { labels: '{alertname="RipplecastErasureOverdue"}', value: 1 }
          - { labels: '{alertname="RipplecastFitStale"}', value: 1 }
          - { labels: '{alertname="RipplecastForecastsMiscalibrated"}', value: 1 }
