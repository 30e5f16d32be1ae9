# A small experiment every Tuesday at ten, on one pod, while the team is at its desks.
apiVersion: mcpfault.dev/v1alpha1
kind: McpFaultSchedule
metadata:
  name: weekly
spec:
  schedule: "0 10 * * TUE"
  timeZone: Europe/Berlin
  jobTemplate:
    spec:
      targets:
        - selector: {matchLabels: {app: airline-tools}}
          faultyPods: 1
          existingConnections: drain
      maxFaults: 100
      stages:
        - {duration: 1m}
        - duration: 5m
          faults:
            - match: {tools: [search_flights]}
              when: {times: 1, per: request}
              error: {}
        - {duration: 3m}
      checks:
        - {boundedRetries: {max: 3}, abort: true}
        - recovery: {}
