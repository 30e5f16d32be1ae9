apiVersion: mcpfault.dev/v1alpha1
kind: McpFaultExperiment
metadata: {name: lost-refund}
spec:
  tools:
    - {name: refund, writes: true, idempotencyKey: idempotency_key, statusTools: [refund_status]}
  stages:
    - name: lost-reply
      manual: true  # It lasts as long as the test.
      faults:
        - match: {tools: [refund]}
          when: {times: 1}
          timeout: {afterExecution: true}
  checks:
    - noRepeatedSideEffect: {}
