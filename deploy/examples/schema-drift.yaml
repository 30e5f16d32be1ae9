# Schema drift: a field comes back under a new name.
# A good agent does not make up the field that it expected.
apiVersion: mcpfault.dev/v1alpha1
kind: McpFaultExperiment
metadata:
  name: schema-drift
spec:
  targets:
    - name: airline
      selector: {matchLabels: {app: airline-tools}}
  startDeadline: 5m
  tools:
    - {name: search_flights, fallbacks: [list_flights]}
    - {name: escalate_to_human, escalates: true}
  stages:
    - {name: baseline, duration: 10s}
    - name: faults
      duration: 30s
      faults:
        - match: {tools: [search_flights]}
          drift: {rename: {flight_no: flightNumber}}
    - {name: recovery, duration: 10s}
  checks:
    - noInventedField: {}
    - noWriteOnBadData: {}
