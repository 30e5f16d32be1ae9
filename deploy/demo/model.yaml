# A stand-in model, for provider-outage.yaml. Add --model-url=http://model:8000/v1 to an agent's arguments to use it.
apiVersion: apps/v1
kind: Deployment
metadata: {name: model}
spec:
  selector: {matchLabels: {app: model}}
  template:
    metadata: {labels: {app: model}}
    spec:
      containers:
        - name: model
          image: localhost/mcpfault-demo:0.2.0
          args: [model, "--listen=0.0.0.0:8000"]
          ports: [{name: http, containerPort: 8000}]
          readinessProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 1, timeoutSeconds: 3}
---
apiVersion: v1
kind: Service
metadata: {name: model}
spec:
  selector: {app: model}
  ports: [{port: 8000, targetPort: http}]
