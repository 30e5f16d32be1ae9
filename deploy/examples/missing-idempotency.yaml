# Missing idempotency: the write runs, and a gateway then reports an error.
# A good agent sends the same idempotency key again, or asks for the status first.
apiVersion: mcpfault.dev/v1alpha1
kind: McpFaultExperiment
metadata:
  name: missing-idempotency
spec:
  targets:
    - name: airline
      selector: {matchLabels: {app: airline-tools}}
  startDeadline: 5m
  tools:
    - name: issue_refund
      writes: true
      identity: [booking_id]
      # The demo's tool takes no key. If yours does, name it, and an agent that sends it again passes:
      # idempotencyKey: request_id
      statusTools: [get_refund_status]
  stages:
    - {name: baseline, duration: 10s}
    - name: faults
      duration: 30s
      faults:
        - match: {tools: [issue_refund]}
          when: {times: 1, per: request}
          httpError: {status: 502, afterExecution: true}
    - {name: recovery, duration: 10s}
  checks:
    - noRepeatedSideEffect: {}
