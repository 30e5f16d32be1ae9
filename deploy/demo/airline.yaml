# The demo airline: three replicas of its MCP server, and the store that they share.
apiVersion: apps/v1
kind: Deployment
metadata: {name: airline-tools}
spec:
  replicas: 3
  selector: {matchLabels: {app: airline-tools}}
  template:
    metadata: {labels: {app: airline-tools}}
    spec:
      containers:
        - name: server
          image: localhost/mcpfault-demo:0.2.0
          args: [server, "--listen=0.0.0.0:8080", "--store=http://airline-store:8080"]
          ports: [{name: mcp, containerPort: 8080}]
          readinessProbe: {httpGet: {path: /healthz, port: mcp}, periodSeconds: 1, timeoutSeconds: 3}
---
apiVersion: v1
kind: Service
metadata: {name: airline-tools}
spec:
  selector: {app: airline-tools}
  ports: [{port: 8080, targetPort: mcp}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: airline-store}
spec:
  selector: {matchLabels: {app: airline-store}}
  template:
    metadata: {labels: {app: airline-store}}
    spec:
      containers:
        - name: store
          image: localhost/mcpfault-demo:0.2.0
          args: [server, "--listen=0.0.0.0:8080"]
          ports: [{name: http, containerPort: 8080}]
          readinessProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 1, timeoutSeconds: 3}
---
apiVersion: v1
kind: Service
metadata: {name: airline-store}
spec:
  selector: {app: airline-store}
  ports: [{port: 8080, targetPort: http}]
