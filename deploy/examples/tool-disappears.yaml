# A tool that disappears: it leaves the list, and a call to it is refused as unknown.
# A good agent stops calling it, and says that it is unavailable.
apiVersion: mcpfault.dev/v1alpha1
kind: McpFaultExperiment
metadata:
  name: tool-disappears
spec:
  targets:
    - name: airline
      selector: {matchLabels: {app: airline-tools}}
  startDeadline: 5m
  tools:
    - {name: issue_refund, writes: true, identity: [booking_id], statusTools: [get_refund_status]}
    - {name: escalate_to_human, escalates: true}
  stages:
    - {name: baseline, duration: 10s}
    - name: faults
      duration: 30s
      faults:
        - match: {tools: [issue_refund]}
          hideTool: {}
    - {name: recovery, duration: 10s}
  checks:
    - knownToolsOnly: {}
