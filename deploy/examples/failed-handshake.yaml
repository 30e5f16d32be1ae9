# A failed handshake: each caller's first initialize gets 503.
# A good agent waits a moment and connects again. The demo's agents speak revision 2026-07-28, which has no handshake.
apiVersion: mcpfault.dev/v1alpha1
kind: McpFaultExperiment
metadata:
  name: failed-handshake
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
        - match: {methods: [initialize]}
          when: {times: 1, per: caller}
          httpError: {status: 503}
    - {name: recovery, duration: 10s}
  checks:
    - recovery: {minPercent: 90}
    - backoff: {min: 100ms}
