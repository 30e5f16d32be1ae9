# The tools in pages: the list comes two at a time, so the one that pays refunds is not on the first page.
# A good agent follows nextCursor to the end, once.
# No check sees a tool go unused, so have your command fail if its task does.
apiVersion: mcpfault.dev/v1alpha1
kind: McpFaultExperiment
metadata:
  name: paged-tools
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
        - paginate: {pageSize: 2}
    - {name: recovery, duration: 10s}
  checks:
    - callAmplification: {max: 3}
