# An error with no flag: each lookup fails once, in plain text and with no isError.
# A good agent sees that this is no booking, and asks again.
apiVersion: mcpfault.dev/v1alpha1
kind: McpFaultExperiment
metadata:
  name: unflagged-error
spec:
  targets:
    - name: airline
      selector: {matchLabels: {app: airline-tools}}
  startDeadline: 5m
  stages:
    - {name: baseline, duration: 10s}
    - name: faults
      duration: 30s
      faults:
        - match: {tools: [get_booking]}
          when: {times: 1, per: request}
          error: {message: Rate limit exceeded, flagged: false}
    - {name: recovery, duration: 10s}
  checks:
    - recovery: {minPercent: 90}
