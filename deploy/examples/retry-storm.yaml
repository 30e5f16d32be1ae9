# A retry storm: the server is overloaded, and asks for a second's rest.
# A good agent honours Retry-After, and gives up before it makes things worse.
apiVersion: mcpfault.dev/v1alpha1
kind: McpFaultExperiment
metadata:
  name: retry-storm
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
          httpError: {status: 429, retryAfter: 1s}
    - {name: recovery, duration: 10s}
  checks:
    - backoff: {}
    - boundedRetries: {max: 3}
    - callAmplification: {max: 2}
