"""Changes to the demo server's Deployment, and other workloads."""

from .experiments import Json


def resident(server: Json) -> Json:
    """Asks for a resident sidecar, and meets Pod Security `restricted`."""
    template = server["spec"]["template"]
    template["metadata"]["labels"]["mcpfault.dev/inject"] = "true"
    template["spec"]["securityContext"] = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    context = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    template["spec"]["containers"][0]["securityContext"] = context
    return server


def rolling(server: Json, replicas: int = 2) -> Json:
    """Drops no call in an update of its own accord: each pod serves on until the Service has let it go."""
    server["spec"]["replicas"] = replicas
    server["spec"]["template"]["spec"]["containers"][0]["lifecycle"] = {"preStop": {"sleep": {"seconds": 4}}}
    return server


def node_program(name: str, command: list[str], **environment: str) -> Json:
    """A pod that runs a program of this machine's, which is the node."""
    container = {
        "name": "main",
        "image": "lab.local/pause:dev",
        "command": ["chroot", "/node", "/usr/bin/env", *command],
        "env": [{"name": key, "value": value} for key, value in environment.items()],
        "ports": [{"containerPort": 8080}],
        "readinessProbe": {
            "tcpSocket": {"port": 8080},
            "periodSeconds": 1,
            "timeoutSeconds": 10,
            "failureThreshold": 10,
        },
        "volumeMounts": [{"name": "node", "mountPath": "/node", "readOnly": True}],
    }
    spec = {"containers": [container], "volumes": [{"name": "node", "hostPath": {"path": "/"}}]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": name}}, "spec": spec}


def toolhive_shaped(server: Json, service: Json) -> list[Json]:
    """As that operator makes a server: locked down, with a port whose number its Service gives as `targetPort`."""
    resident(server)["spec"]["template"]["metadata"]["labels"].pop("mcpfault.dev/inject")
    container = server["spec"]["template"]["spec"]["containers"][0]
    container["ports"][0]["name"] = container["readinessProbe"]["httpGet"]["port"] = "http"
    container["securityContext"] |= {"readOnlyRootFilesystem": True, "runAsUser": 1000, "runAsGroup": 1000}
    service["spec"]["ports"] = [{"name": "http", "port": 8080, "targetPort": 8080}]
    return [server, service]
