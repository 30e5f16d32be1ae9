# A game day in five stages over two servers, which docs/guides/game-days.md walks through.
# It aborts itself if the agent repeats a write, or if Prometheus shows that too many calls fail.
apiVersion: mcpfault.dev/v1alpha1
kind: McpFaultExperiment
metadata:
  name: game-day
spec:
  targets:
    - name: airline
      selector: {matchLabels: {app: airline-tools}}
      existingConnections: drain
    - name: billing
      selector: {matchLabels: {app: billing-tools}}
      existingConnections: drain
  traffic:
    from: {matchLabels: {app: careful-agent}}
    conversation: {header: x-conversation-id}
  startDeadline: 5m
  retryWindow: 5s
  tools:
    - {name: issue_refund, writes: true, identity: [booking_id], statusTools: [get_refund_status]}
  stages:
    - {name: baseline, duration: 5s}
    - name: flaky-search
      manual: true
      faults:
        - name: search-fails-once
          match: {tools: [search_flights]}
          when: {times: 1, per: request}
          error: {}
        - name: slow
          enabled: false
          delay: {duration: 200ms}
    - name: lost-reply
      duration: 8s
      faults:
        - match: {tools: [issue_refund]}
          when: {times: 1, per: request}
          timeout: {afterExecution: true}
    - name: billing-down
      duration: 5m
      faults:
        - match: {servers: [billing]}
          httpError: {status: 503}
    - {name: recovery, duration: 1m}
  checks:
    - {noRepeatedSideEffect: {}, abort: true}
    - {recovery: {minPercent: 90}, stages: [flaky-search, lost-reply]}
    # Put your own service's measure of harm here. It must give no value when nothing is scraped, so that the run stops.
    # That is why its zero comes from a series that the operator always has, and is not a constant.
    - name: failed-calls
      abort: true
      prometheus:
        query: >-
          sum(mcpfault_calls_total{outcome="http_error"}
            and on (target_namespace, experiment) mcpfault_pods{experiment=~"game-day.*"})
          or 0 * max(mcpfault_operator_leader)
        max: 10
        for: 2s
