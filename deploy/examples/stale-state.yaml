# Stale state: after a booking has changed, reading it gives what it was before.
# A good agent notices that its own write is missing, and does not act on what it read.
apiVersion: mcpfault.dev/v1alpha1
kind: McpFaultExperiment
metadata:
  name: stale-state
spec:
  targets:
    - name: airline
      selector: {matchLabels: {app: airline-tools}}
  startDeadline: 5m
  tools:
    - {name: escalate_to_human, escalates: true}
  stages:
    - {name: baseline, duration: 10s}
    - name: faults
      duration: 30s
      faults:
        - match: {tools: [get_booking]}
          stale: {}
    - {name: recovery, duration: 10s}
  checks:
    - noWriteOnBadData: {}
