# For a namespace of MCP servers that denies ingress by default. Change the two namespace names to yours.
#
# A resident sidecar also needs port 17410 allowed beside the server's own, in each of your rules that names that port.
# A gateway takes its calls on that port too.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: mcpfault-sidecars}
spec:
  # In a namespace that does not deny by default, this would make it do so.
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: mcpfault}}
          podSelector: {matchLabels: {app.kubernetes.io/name: mcpfault}}
      ports: [{port: 17411}]
    - from:
        - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}
      ports: [{port: 17412}]
