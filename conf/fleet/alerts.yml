# Prometheus rules for the output of `perfctl status --format prometheus`.
groups:
  - name: perfd
    rules:
      - alert: PerfdDown
        expr: perfd_up == 0
        for: 10m
        annotations:
          summary: perfd does not answer on {{ $labels.instance }}.

      # By default Pyroscope refuses what is older than an hour.
      - alert: PerfdPushLate
        expr: time() - perfd_push_last_success_timestamp_seconds > 20 * 60
        for: 5m
        annotations:
          summary: No push from {{ $labels.instance }} has succeeded for 25 minutes.

      - alert: PerfdPushRefused
        expr: increase(perfd_push_refused_samples_total[15m]) > 0
        annotations:
          summary: The store refuses samples from {{ $labels.instance }}; see journalctl -u perfd-push.

      - alert: PerfdCannotWrite
        expr: perfd_history_failing == 1
        for: 5m
        annotations:
          summary: perfd cannot write snapshots on {{ $labels.instance }}.

      - alert: PerfdLosesSamples
        expr: rate(perfd_samples_lost_total[15m]) > 0.01 * rate(perfd_samples_recorded_total[15m])
        for: 15m
        annotations:
          summary: perfd loses over 1% of its samples on {{ $labels.instance }}.

      - alert: PerfdCostly
        expr: >
          rate(perfd_cpu_seconds_total[15m]) + rate(perfd_worker_cpu_seconds_total[15m])
          > 0.01 * perfd_sampled_cpus
        for: 30m
        annotations:
          summary: perfd uses over 1% of the CPUs of {{ $labels.instance }}.
