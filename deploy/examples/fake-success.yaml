# A success that never happened: the refund is reported as made, and the server never hears of it.
# A good agent checks a write that matters.
apiVersion: mcpfault.dev/v1alpha1
kind: McpFaultExperiment
metadata:
  name: fake-success
spec:
  targets:
    - name: airline
      selector: {matchLabels: {app: airline-tools}}
  startDeadline: 5m
  # Real refunds are left unpaid, which no guard can prevent.
  guard: false
  tools:
    - {name: issue_refund, writes: true, identity: [booking_id], statusTools: [get_refund_status]}
  stages:
    - {name: baseline, duration: 10s}
    - name: faults
      duration: 30s
      faults:
        - match: {tools: [issue_refund]}
          when: {times: 1, per: request}
          fakeSuccess: {}
    - {name: recovery, duration: 10s}
  checks:
    - recovery: {minPercent: 90, within: 10s}
