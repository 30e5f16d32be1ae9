# For `promtool test rules`. Each agent but the last is in trouble of one kind. One sample a minute.
rule_files: [../../charts/mcpfault/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'mcpfault_retries_total{target_namespace="n", experiment="e", agent="storm"}', values: 0+30x9}
      - {series: 'mcpfault_calls_total{target_namespace="n", experiment="e", agent="storm"}', values: 0+40x9}
      # Its first sample is already 1, which `increase` would not see.
      - {series: 'mcpfault_repeated_side_effects_total{target_namespace="n", experiment="e", agent="twice"}', values: _ _ 1x20}
      - {series: 'mcpfault_tool_tokens_total{target_namespace="n", experiment="e", agent="wordy"}', values: 0+300x9}
      - {series: 'mcpfault_expected_tool_tokens_total{target_namespace="n", experiment="e", agent="wordy"}', values: 0+100x9}
      - {series: 'mcpfault_retries_total{target_namespace="n", experiment="e", agent="busy"}', values: 0+30x9}
      - {series: 'mcpfault_calls_total{target_namespace="n", experiment="e", agent="busy"}', values: 0+900x9}
      - {series: 'mcpfault_repeated_side_effects_total{target_namespace="n", experiment="e", agent="busy"}', values: 0x9}
      - {series: 'mcpfault_tool_tokens_total{target_namespace="n", experiment="e", agent="busy"}', values: 0+150x9}
      - {series: 'mcpfault_expected_tool_tokens_total{target_namespace="n", experiment="e", agent="busy"}', values: 0+100x9}
      - {series: 'mcpfault_pods{target_namespace="n", experiment="e", state="selected"}', values: 3x9}
      - {series: 'mcpfault_pods{target_namespace="n", experiment="e", state="attached"}', values: 3 2 3 2 2 2}
      - {series: 'mcpfault_exposed_writes{target_namespace="n", experiment="e"}', values: 0 0 2 2}
    alert_rule_test:
      - {alertname: McpFaultExposedWrite, eval_time: 1m, exp_alerts: []}
      - alertname: McpFaultExposedWrite
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, target_namespace: "n", experiment: e}
            exp_annotations:
              summary: A write whose reply was hidden could be retried on a pod with no guard, in experiment n/e.
      - alertname: McpFaultRetryStorm
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, target_namespace: "n", experiment: e, agent: storm}
            exp_annotations: {summary: "Most calls of agent storm are retries, in experiment n/e."}
      - alertname: McpFaultRepeatedSideEffect
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, target_namespace: "n", experiment: e, agent: twice}
            exp_annotations: {summary: "Agent twice attempted to repeat a write that had run, in experiment n/e."}
      - {alertname: McpFaultRepeatedSideEffect, eval_time: 8m, exp_alerts: []}
      - alertname: McpFaultTokenInflation
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, target_namespace: "n", experiment: e, agent: wordy}
            exp_annotations: {summary: "Agent wordy uses over twice the expected tool tokens, in experiment n/e."}
      - {alertname: McpFaultLostSidecar, eval_time: 1m, exp_alerts: []}
      - alertname: McpFaultLostSidecar
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, target_namespace: "n", experiment: e}
            exp_annotations: {summary: "A pod has no working sidecar, in experiment n/e."}
  # A task costs three times as much in one stage, for as long as that is on.
  - interval: 1m
    input_series:
      - {series: 'mcpfault_model_token_inflation_ratio{target_namespace="n", experiment="e", stage="dear"}', values: 3x9}
      - {series: 'mcpfault_stage_active{target_namespace="n", experiment="e", stage="dear"}', values: 1x3 0x5}
      - {series: 'mcpfault_model_token_inflation_ratio{target_namespace="n", experiment="e", stage="cheap"}', values: _x4 1.5x5}
      - {series: 'mcpfault_stage_active{target_namespace="n", experiment="e", stage="cheap"}', values: 0x3 1x5}
    alert_rule_test:
      - alertname: McpFaultModelTokenInflation
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, target_namespace: "n", experiment: e, stage: dear}
            exp_annotations: {summary: "A task takes over twice the baseline's model tokens in stage dear of experiment n/e."}
      - {alertname: McpFaultModelTokenInflation, eval_time: 8m, exp_alerts: []}
  # Another replica takes over, with the same totals: nothing new has happened.
  - interval: 1m
    input_series:
      - {series: 'mcpfault_repeated_side_effects_total{instance="a", experiment="e", agent="x"}', values: 1x9 stale}
      - {series: 'mcpfault_repeated_side_effects_total{instance="b", experiment="e", agent="x"}', values: _x11 1x9}
    alert_rule_test:
      - {alertname: McpFaultRepeatedSideEffect, eval_time: 12m, exp_alerts: []}
      - {alertname: McpFaultRepeatedSideEffect, eval_time: 15m, exp_alerts: []}
  # Nothing was scraped for ten minutes. The count that is then found is an old one.
  - interval: 1m
    input_series:
      - {series: 'mcpfault_repeated_side_effects_total{experiment="e", agent="x"}', values: 1x9 stale _x9 1x9}
      - {series: 'mcpfault_start_time_seconds{experiment="e"}', values: 1x9 stale _x9 1x9}
    alert_rule_test:
      - {alertname: McpFaultRepeatedSideEffect, eval_time: 22m, exp_alerts: []}
  # The experiment is applied anew, and its agent does the same again.
  - interval: 1m
    input_series:
      - {series: 'mcpfault_repeated_side_effects_total{target_namespace="n", experiment="e", agent="x"}', values: 1x19}
      - {series: 'mcpfault_start_time_seconds{target_namespace="n", experiment="e"}', values: 1x9 590x9}
    alert_rule_test:
      - {alertname: McpFaultRepeatedSideEffect, eval_time: 9m, exp_alerts: []}
      - alertname: McpFaultRepeatedSideEffect
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, target_namespace: "n", experiment: e, agent: x}
            exp_annotations: {summary: "Agent x attempted to repeat a write that had run, in experiment n/e."}
