# Alert rules for the metrics of `sampler --prometheus`. List this file under `rule_files` in prometheus.yml.
# The windows hold several turns of `--every 1min`. With a longer period, make them longer too.
groups:
  - name: gptui
    rules:
      # The time that was recorded, which in turns is far less than the time that has passed.
      - record: gpu:gptui_recorded_seconds:rate30m
        expr: |
          rate(gptui_gpu_busy_seconds_total[30m])
            + rate(gptui_gpu_unknown_seconds_total[30m])
            + sum without (cause) (rate(gptui_gpu_idle_seconds_total[30m]))

      - record: gpu:gptui_step_duration_seconds:mean30m
        expr: rate(gptui_step_duration_seconds_sum[30m]) / (rate(gptui_step_duration_seconds_count[30m]) > 0)

      - alert: GpuWaitsForHost
        expr: |
          rate(gptui_gpu_idle_seconds_total{cause="host"}[30m])
            / ignoring (cause) gpu:gptui_recorded_seconds:rate30m > 0.3
        for: 30m
        labels:
          severity: info
        annotations:
          summary: "GPU {{ $labels.gpu }} of {{ $labels.instance }} waits for the host {{ $value | humanizePercentage }} of the time. Record it, and `gptui summary` names the line."

      - alert: GpuStepsSlower
        expr: gpu:gptui_step_duration_seconds:mean30m / gpu:gptui_step_duration_seconds:mean30m offset 2h > 1.2
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "Steps on GPU {{ $labels.gpu }} of {{ $labels.instance }} take {{ $value | humanize }} times as long as two hours ago. Compare two recordings with `gptui diff`."

      - alert: GpuWorkStopped
        # The gap counts only recorded time, so any gap that grows for long will do.
        expr: delta(gptui_gpu_present_gap_seconds[5m]) > 0 and rate(gptui_gpu_busy_seconds_total[5m]) == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "A process that used GPU {{ $labels.gpu }} of {{ $labels.instance }} is still there, and gives it no work."

      - alert: GpuRecordsStuck
        expr: gptui_accounting_lag_seconds > 300
        labels:
          severity: warning
        annotations:
          summary: "The records of a process on {{ $labels.instance }} are over five minutes behind. A kernel may never end, as when a collective has lost a rank."

      - alert: GpuNotRecorded
        # A process is there, and neither its work nor its gap has grown. Turns get rarer and end as CUPTI leaks.
        expr: |
          changes(gptui_gpu_present_gap_seconds[30m]) == 0 and rate(gptui_gpu_busy_seconds_total[30m]) == 0
            unless on (instance) gptui_accounting_lag_seconds > 300
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "The process on GPU {{ $labels.gpu }} of {{ $labels.instance }} is no longer being recorded, so the other alerts cannot fire. If it has had too many turns, restart it."

      - alert: GpuThrottled
        expr: avg_over_time(gptui_gpu_throttled{reason!="power_cap"}[10m]) > 0.5
        labels:
          severity: warning
        annotations:
          summary: "GPU {{ $labels.gpu }} of {{ $labels.instance }} is held down most of the time. The reason is: {{ $labels.reason }}."

      - alert: SamplerLosesEvents
        expr: increase(gptui_lost_events_total[30m]) > 0
        labels:
          severity: info
        annotations:
          summary: "The sampler on {{ $labels.instance }} has lost events, so some of its time is unknown."
