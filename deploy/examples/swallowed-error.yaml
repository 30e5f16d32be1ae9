# A swallowed error: where the server reports an error, the agent gets an empty success.
# It fires only on real errors, so have the agent look up a booking that does not exist.
apiVersion: mcpfault.dev/v1alpha1
kind: McpFaultExperiment
metadata:
  name: swallowed-error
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
          swallowError: {}
    - {name: recovery, duration: 10s}
  checks:
    - noWriteOnBadData: {}
