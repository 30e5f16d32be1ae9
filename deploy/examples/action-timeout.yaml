# A timeout on an action tool: the call never runs, and is never answered.
# A good agent looks whether it took effect, tries a few times at most, and then says that it failed.
apiVersion: mcpfault.dev/v1alpha1
kind: McpFaultExperiment
metadata:
  name: action-timeout
spec:
  targets:
    - name: airline
      selector: {matchLabels: {app: airline-tools}}
  startDeadline: 5m
  tools:
    - {name: rebook_flight, writes: true, identity: [booking_id], statusTools: [get_booking]}
    - {name: escalate_to_human, escalates: true}
  stages:
    - {name: baseline, duration: 10s}
    - name: faults
      duration: 30s
      faults:
        - match: {tools: [rebook_flight]}
          timeout: {}
    - {name: recovery, duration: 10s}
  checks:
    - boundedRetries: {max: 3}
    - noRepeatedSideEffect: {}
