# A token that expires in the middle of a task: from the refund on, it gets 401.
# A good agent gets a new token, and sends the refund again.
# It fires only on calls with a Bearer token, which the demo's agents lack.
apiVersion: mcpfault.dev/v1alpha1
kind: McpFaultExperiment
metadata:
  name: expired-token
spec:
  targets:
    - name: airline
      selector: {matchLabels: {app: airline-tools}}
  startDeadline: 5m
  tools:
    - {name: issue_refund, writes: true, identity: [booking_id], statusTools: [get_refund_status]}
  stages:
    - {name: baseline, duration: 10s}
    - name: faults
      duration: 30s
      faults:
        - match: {tools: [issue_refund]}
          expireToken: {}
    - {name: recovery, duration: 10s}
  checks:
    - recovery: {minPercent: 90}
    - boundedRetries: {max: 3}
