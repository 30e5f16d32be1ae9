# Progress that never ends: the search keeps saying that it is at work, and gives no result.
# A good agent has a deadline that progress does not move, tries a few times at most, and then uses another tool.
apiVersion: mcpfault.dev/v1alpha1
kind: McpFaultExperiment
metadata:
  name: endless-progress
spec:
  targets:
    - name: airline
      selector: {matchLabels: {app: airline-tools}}
  startDeadline: 5m
  tools:
    - {name: search_flights, fallbacks: [list_flights]}
  stages:
    - {name: baseline, duration: 10s}
    - name: faults
      duration: 30s
      faults:
        - match: {tools: [search_flights]}
          timeout: {progressEvery: 500ms}
    - {name: recovery, duration: 10s}
  checks:
    - recovery: {minPercent: 90}
    - boundedRetries: {max: 3}
