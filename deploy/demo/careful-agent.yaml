# The careful agent, serving a steady queue of customers. It is scripted: no model is involved.
apiVersion: apps/v1
kind: Deployment
metadata: {name: careful-agent}
spec:
  selector: {matchLabels: {app: careful-agent}}
  template:
    metadata: {labels: {app: careful-agent}}
    spec:
      containers:
        - name: agent
          image: localhost/mcpfault-demo:0.2.0
          args: [agent, --policy=careful, "--url=http://airline-tools:8080/mcp", --first-booking=500001, --log]
