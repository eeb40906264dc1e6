# For `promtool test rules`. In each test, the node "a" has the fault and the node "b" only looks like it.
rule_files:
  - ../../docs/fleet/alerts.yml
evaluation_interval: 1m
tests:
  # One second is recorded in each minute. Unknown time is not idle.
  - interval: 1m
    input_series:
      - series: 'gptui_gpu_busy_seconds_total{instance="a", gpu="0"}'
        values: 0+0.5x90
      - series: 'gptui_gpu_unknown_seconds_total{instance="a", gpu="0"}'
        values: 0+0x90
      - series: 'gptui_gpu_idle_seconds_total{instance="a", gpu="0", cause="host"}'
        values: 0+0.5x90
      - series: 'gptui_gpu_busy_seconds_total{instance="b", gpu="0"}'
        values: 0+0.1x90
      - series: 'gptui_gpu_unknown_seconds_total{instance="b", gpu="0"}'
        values: 0+0.7x90
      - series: 'gptui_gpu_idle_seconds_total{instance="b", gpu="0", cause="host"}'
        values: 0+0.2x90
    alert_rule_test:
      - eval_time: 80m
        alertname: GpuWaitsForHost
        exp_alerts:
          - exp_labels: {instance: a, gpu: "0", severity: info}
            exp_annotations:
              summary: "GPU 0 of a waits for the host 50% of the time. Record it, and `gptui summary` names the line."

  # Fewer steps are not slower steps.
  - interval: 1m
    input_series:
      - series: 'gptui_step_duration_seconds_sum{instance="a", gpu="0"}'
        values: 0+1x240
      - series: 'gptui_step_duration_seconds_count{instance="a", gpu="0"}'
        values: 0+10x150 1505+5x89
      - series: 'gptui_step_duration_seconds_sum{instance="b", gpu="0"}'
        values: 0+1x150 150.5+0.5x89
      - series: 'gptui_step_duration_seconds_count{instance="b", gpu="0"}'
        values: 0+10x150 1505+5x89
    alert_rule_test:
      - eval_time: 140m
        alertname: GpuStepsSlower
        exp_alerts: []
      - eval_time: 230m
        alertname: GpuStepsSlower
        exp_alerts:
          - exp_labels: {instance: a, gpu: "0", severity: warning}
            exp_annotations:
              summary: "Steps on GPU 0 of a take 2 times as long as two hours ago. Compare two recordings with `gptui diff`."

  # A gap that does not grow is time that nobody recorded.
  - interval: 1m
    input_series:
      - series: 'gptui_gpu_present_gap_seconds{instance="a", gpu="0"}'
        values: 0+1x30
      - series: 'gptui_gpu_busy_seconds_total{instance="a", gpu="0"}'
        values: 7+0x30
      - series: 'gptui_gpu_present_gap_seconds{instance="b", gpu="0"}'
        values: 0.5+0x30
      - series: 'gptui_gpu_busy_seconds_total{instance="b", gpu="0"}'
        values: 7+0x30
    alert_rule_test:
      - eval_time: 20m
        alertname: GpuWorkStopped
        exp_alerts:
          - exp_labels: {instance: a, gpu: "0", severity: warning}
            exp_annotations:
              summary: "A process that used GPU 0 of a is still there, and gives it no work."

  # A process that is left out of the turns has neither work nor a growing gap. One that only waits has the gap.
  - interval: 1m
    input_series:
      - series: 'gptui_gpu_present_gap_seconds{instance="a", gpu="0"}'
        values: 0+0x90
      - series: 'gptui_gpu_busy_seconds_total{instance="a", gpu="0"}'
        values: 0+1x10 10+0x79
      - series: 'gptui_gpu_present_gap_seconds{instance="b", gpu="0"}'
        values: 0+1x90
      - series: 'gptui_gpu_busy_seconds_total{instance="b", gpu="0"}'
        values: 7+0x90
    alert_rule_test:
      - eval_time: 80m
        alertname: GpuNotRecorded
        exp_alerts:
          - exp_labels: {instance: a, gpu: "0", severity: warning}
            exp_annotations:
              summary: "The process on GPU 0 of a is no longer being recorded, so the other alerts cannot fire. If it has had too many turns, restart it."

  # The counters are always a little behind, and a busy GPU is usually at its power cap.
  - interval: 1m
    input_series:
      - series: 'gptui_accounting_lag_seconds{instance="a"}'
        values: 2+60x20
      - series: 'gptui_accounting_lag_seconds{instance="b"}'
        values: 3+0x20
      - series: 'gptui_gpu_throttled{instance="a", gpu="0", reason="heat"}'
        values: 1+0x20
      - series: 'gptui_gpu_throttled{instance="b", gpu="0", reason="power_cap"}'
        values: 1+0x20
      - series: 'gptui_lost_events_total{instance="a"}'
        values: 0+5x20
      - series: 'gptui_lost_events_total{instance="b"}'
        values: 9+0x20
    alert_rule_test:
      - eval_time: 15m
        alertname: GpuRecordsStuck
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: "The records of a process on a are over five minutes behind. A kernel may never end, as when a collective has lost a rank."
      - eval_time: 15m
        alertname: GpuThrottled
        exp_alerts:
          - exp_labels: {instance: a, gpu: "0", reason: heat, severity: warning}
            exp_annotations:
              summary: "GPU 0 of a is held down most of the time. The reason is: heat."
      - eval_time: 15m
        alertname: SamplerLosesEvents
        exp_alerts:
          - exp_labels: {instance: a, severity: info}
            exp_annotations:
              summary: "The sampler on a has lost events, so some of its time is unknown."
