# The demo's second MCP server, for the examples that have two. Add --billing-url to an agent's arguments to use it.
apiVersion: apps/v1
kind: Deployment
metadata: {name: billing-tools}
spec:
  selector: {matchLabels: {app: billing-tools}}
  template:
    metadata: {labels: {app: billing-tools}}
    spec:
      containers:
        - name: server
          image: localhost/mcpfault-demo:0.2.0
          args: [server, --tools=billing, "--listen=0.0.0.0:8080"]
          ports: [{name: mcp, containerPort: 8080}]
          readinessProbe: {httpGet: {path: /healthz, port: mcp}, periodSeconds: 1, timeoutSeconds: 3}
---
apiVersion: v1
kind: Service
metadata: {name: billing-tools}
spec:
  selector: {app: billing-tools}
  ports: [{port: 8080, targetPort: mcp}]
