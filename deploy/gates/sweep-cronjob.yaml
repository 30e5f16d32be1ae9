# Sweeps the agents of this namespace every night, and posts the findings that the last sweep did not have. Put your own
# selector in, and make the Secret first:
#   kubectl create secret generic mcpfault-sweep --from-literal=url=YOUR_WEBHOOK
apiVersion: batch/v1
kind: CronJob
metadata:
  name: mcpfault-sweep
spec:
  schedule: "0 3 * * *"
  concurrencyPolicy: Forbid
  # A sweep that has missed its time does not start later, when nobody expects it.
  startingDeadlineSeconds: 300
  jobTemplate:
    spec:
      # A second try would put faults back on that someone had stopped.
      backoffLimit: 0
      activeDeadlineSeconds: 14400
      template:
        spec:
          serviceAccountName: mcpfault-sweep
          restartPolicy: Never
          securityContext: {runAsNonRoot: true, fsGroup: 65532, seccompProfile: {type: RuntimeDefault}}
          containers:
            - name: sweep
              image: localhost/mcpfault:0.2.0
              args:
                - sweep
                - --selector=app=airline-tools
                - --yes
                - --out=/results/latest
                - --baseline=/results/latest/sweep.json
                - --notify-url-file=/webhook/url
              volumeMounts:
                - {name: results, mountPath: /results}
                - {name: webhook, mountPath: /webhook, readOnly: true}
              securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumes:
            - {name: results, persistentVolumeClaim: {claimName: mcpfault-sweep}}
            - {name: webhook, secret: {secretName: mcpfault-sweep}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: mcpfault-sweep
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 2Gi}}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: mcpfault-sweep
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: mcpfault-sweep
rules:
  # `patch` is for aborting a run, and `delete` for the experiments of earlier sweeps.
  - {apiGroups: [mcpfault.dev], resources: [mcpfaultexperiments], verbs: [create, get, list, watch, patch, delete]}
  - {apiGroups: [mcpfault.dev], resources: [mcpfaultreports], verbs: [get]}
  - {apiGroups: [""], resources: [pods, services], verbs: [list]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list]}
  # For asking the servers which of their tools write. It lets the sweep's pod reach any port of any pod here.
  - {apiGroups: [""], resources: [pods/portforward], verbs: [get, create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: mcpfault-sweep
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: mcpfault-sweep}
subjects:
  - {kind: ServiceAccount, name: mcpfault-sweep}
