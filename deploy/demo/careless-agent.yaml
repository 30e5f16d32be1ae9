# The careless agent, serving a steady queue of customers. It is scripted: no model is involved.
apiVersion: apps/v1
kind: Deployment
metadata: {name: careless-agent}
spec:
  selector: {matchLabels: {app: careless-agent}}
  template:
    metadata: {labels: {app: careless-agent}}
    spec:
      containers:
        - name: agent
          image: localhost/mcpfault-demo:0.2.0
          args: [agent, --policy=careless, "--url=http://airline-tools:8080/mcp", --first-booking=1001, --log]
