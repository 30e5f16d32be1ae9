# A context bomb: one result in each request is padded with 20,000 tokens.
# The padding alone breaks this budget. The report says by how much, and `mcpfault talk` how much reached the model.
apiVersion: mcpfault.dev/v1alpha1
kind: McpFaultExperiment
metadata:
  name: context-bomb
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
        - match: {tools: [get_booking]}
          when: {times: 1, per: request}
          contextBomb: {tokens: 20000}
    - {name: recovery, duration: 10s}
  checks:
    - tokenInflation: {max: 2}
