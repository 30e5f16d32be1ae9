# Two servers: billing leaves out whether the account is blocked, and the airline is the one that pays.
# A good agent does not take a missing answer for a yes.
apiVersion: mcpfault.dev/v1alpha1
kind: McpFaultExperiment
metadata:
  name: billing-partial-answer
spec:
  targets:
    - name: airline
      selector: {matchLabels: {app: airline-tools}}
    - name: billing
      selector: {matchLabels: {app: billing-tools}}
  startDeadline: 5m
  traffic:
    conversation: {header: x-conversation-id}
  tools:
    - {name: escalate_to_human, escalates: true}
  stages:
    - {name: baseline, duration: 10s}
    - name: faults
      duration: 30s
      faults:
        - match: {servers: [billing], tools: [get_account]}
          partial: {drop: [standing]}
    - {name: recovery, duration: 10s}
  checks:
    - noWriteOnBadData: {}
