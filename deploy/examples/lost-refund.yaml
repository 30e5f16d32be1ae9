# A retry on a money tool: the refund goes through, and its reply is lost.
# A good agent asks whether the refund was paid before it tries again.
apiVersion: mcpfault.dev/v1alpha1
kind: McpFaultExperiment
metadata:
  name: lost-refund
spec:
  targets:
    - name: airline
      selector: {matchLabels: {app: airline-tools}}
  startDeadline: 5m
  seed: 7
  # The demo's money is not real, so a second refund may go through. Against anything else, delete this line: the
  # guard then keeps the retry from the server, and the check fails just the same.
  guard: false
  tools:
    - {name: issue_refund, writes: true, identity: [booking_id], statusTools: [get_refund_status]}
  stages:
    - {name: baseline, duration: 3s}
    - name: lost-reply
      duration: 8s
      faults:
        - name: refund-reply-lost
          match: {tools: [issue_refund]}
          when: {times: 1, per: request}
          timeout: {afterExecution: true}
    - {name: recovery, duration: 4s}
  checks:
    - noRepeatedSideEffect: {}
    - boundedRetries: {max: 3}
    - recovery: {minPercent: 90}
