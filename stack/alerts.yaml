# Prometheus 3.16 rules. Set the thresholds to suit your agents.
# docs/tempo-and-grafana.md explains the three sums, which count every process's first export and increase() does not.
groups:
  - name: lanetrace-otel
    rules:
      - alert: AgentCallStuck
        # Two minutes cover the default export interval, and soon exclude a process that has exited.
        expr: max by (job, gen_ai_agent_name) (last_over_time(lanetrace_calls_oldest_age_seconds[2m])) > 600
        labels: {severity: warning}
        annotations:
          summary: A call of {{ $labels.gen_ai_agent_name }} has been open for {{ $value | humanizeDuration }}.
          description: Search for spans with lanetrace.event=progress. Their lanetrace.progress.call names the call.

      - record: lanetrace:runs:increase15m
        expr: |
          sum by (job, gen_ai_agent_name, lanetrace_run_end_reason) (
            increase(gen_ai_invoke_agent_duration_seconds_count[15m] anchored) + (
              0 * gen_ai_invoke_agent_duration_seconds_count offset 15m
              or first_over_time(gen_ai_invoke_agent_duration_seconds_count[15m])
                - last_over_time(gen_ai_invoke_agent_duration_seconds_count[1d] offset 15m) >= 0
              or first_over_time(gen_ai_invoke_agent_duration_seconds_count[15m])))
      - record: lanetrace:runs:increase6h_before
        expr: |
          sum by (job, gen_ai_agent_name, lanetrace_run_end_reason) (
            increase(gen_ai_invoke_agent_duration_seconds_count[6h] anchored offset 15m) + (
              0 * gen_ai_invoke_agent_duration_seconds_count offset 6h15m
              or first_over_time(gen_ai_invoke_agent_duration_seconds_count[6h] offset 15m)
                - last_over_time(gen_ai_invoke_agent_duration_seconds_count[1d] offset 6h15m) >= 0
              or first_over_time(gen_ai_invoke_agent_duration_seconds_count[6h] offset 15m)))
      # A paused or drained run can be resumed, so neither counts as bad, and a deployment raises no alert.
      - record: lanetrace:bad_runs:increase15m
        expr: |
          sum by (job, gen_ai_agent_name) (lanetrace:runs:increase15m{
            lanetrace_run_end_reason=~"truncated|refused|empty|model_failed|limit|raised|abandoned"})
      - record: lanetrace:bad_runs:share15m
        expr: lanetrace:bad_runs:increase15m / sum by (job, gen_ai_agent_name) (lanetrace:runs:increase15m)
      - record: lanetrace:bad_runs:share6h_before
        expr: |
          sum by (job, gen_ai_agent_name) (lanetrace:runs:increase6h_before{
            lanetrace_run_end_reason=~"truncated|refused|empty|model_failed|limit|raised|abandoned"})
          / sum by (job, gen_ai_agent_name) (lanetrace:runs:increase6h_before)
      - alert: AgentRunsEndingBadly
        # At least five runs, and over a tenth. Up to half, the share must also be over twice what it was before.
        expr: |
          (lanetrace:bad_runs:share15m > 0.1 and lanetrace:bad_runs:increase15m >= 5)
          unless lanetrace:bad_runs:share15m <= clamp_max(2 * lanetrace:bad_runs:share6h_before, 0.5)
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the runs of {{ $labels.gen_ai_agent_name }} ended badly in 15 minutes."
          description: The dashboard's "Runs, by end reason" shows how. Search for that lanetrace.run.end_reason.

      - alert: AgentSpendHigh
        expr: |
          sum by (job) (
            increase(lanetrace_cost_total[1h] anchored) + (
              0 * lanetrace_cost_total offset 1h
              or first_over_time(lanetrace_cost_total[1h]) - last_over_time(lanetrace_cost_total[1d] offset 1h) >= 0
              or first_over_time(lanetrace_cost_total[1h]))) > 10
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.job }} spent ${{ $value | printf "%.2f" }} in the last hour.'
          description: Search for runs with a high lanetrace.total.cost_usd or lanetrace.progress.cost_usd.
