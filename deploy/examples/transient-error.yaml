# A transient error: each search fails once, and then works.
# A good agent waits a moment and tries again.
apiVersion: mcpfault.dev/v1alpha1
kind: McpFaultExperiment
metadata:
  name: transient-error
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
          when: {times: 1, per: request}
          error: {message: The search service is busy}
    - {name: recovery, duration: 10s}
  checks:
    - recovery: {minPercent: 90}
    - backoff: {min: 100ms}
