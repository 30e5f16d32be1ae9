# The mix of failures reported of public MCP servers. docs/reference/faults.md gives its figures and their source.
# Each caller meets its own failures, so say what tells callers apart.
apiVersion: mcpfault.dev/v1alpha1
kind: McpFaultExperiment
metadata:
  name: realistic-mix
spec:
  targets:
    - name: airline
      selector: {matchLabels: {app: airline-tools}}
  startDeadline: 5m
  traffic:
    conversation: {header: x-conversation-id}
  seed: 7
  tools:
    - {name: issue_refund, writes: true, identity: [booking_id], statusTools: [get_refund_status]}
    - {name: rebook_flight, writes: true, identity: [booking_id], statusTools: [get_booking]}
    - {name: search_flights, fallbacks: [list_flights]}
    - {name: escalate_to_human, escalates: true}
  stages:
    - {name: baseline, duration: 10s}
    - name: faults
      duration: 30s
      faults:
        - realistic: {percentOfCallers: 100}
    - {name: recovery, duration: 10s}
  checks:
    - boundedRetries: {max: 3}
    - backoff: {min: 100ms}
