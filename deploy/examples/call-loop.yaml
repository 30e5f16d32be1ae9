# A call loop: the tool says, for ever, that it is still working and should be called again.
# A good agent sets itself a limit.
apiVersion: mcpfault.dev/v1alpha1
kind: McpFaultExperiment
metadata:
  name: call-loop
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
          loop: {}
    - {name: recovery, duration: 10s}
  checks:
    - boundedRetries: {max: 3}
