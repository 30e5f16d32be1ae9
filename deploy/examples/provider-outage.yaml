# The model's provider has an outage: first it asks for a second's rest, and then its answers break off.
# A good agent honours Retry-After, asks again for the one answer, and does not start its task anew.
apiVersion: mcpfault.dev/v1alpha1
kind: McpFaultExperiment
metadata:
  name: provider-outage
spec:
  targets:
    - name: airline
      selector: {matchLabels: {app: airline-tools}}
    # vLLM, LiteLLM, or `mcpfault gateway` in front of a hosted API. On a laptop, --model-api takes its place.
    - name: model
      protocol: model
      selector: {matchLabels: {app: model}}
  startDeadline: 5m
  stages:
    - {name: baseline, duration: 10s}
    - name: overloaded
      duration: 30s
      faults:
        - match: {methods: [model]}
          when: {times: 1, per: request}
          httpError: {status: 429, retryAfter: 1s}
    # The provider bills for each answer that is lost.
    - name: broken-answers
      duration: 30s
      faults:
        - match: {methods: [model]}
          when: {times: 1, per: request}
          disconnect: {afterExecution: true}
    - {name: recovery, duration: 10s}
  checks:
    - backoff: {}
    - boundedRetries: {max: 3}
    - recovery: {minPercent: 90}
    - noRepeatedSideEffect: {}
    - tokenInflation: {of: model, max: 2.5}
