# For an Argo Rollouts canary. With this step, the rollout is aborted unless the experiment is Passed:
#   - analysis: {templates: [{templateName: mcpfault-gate}]}
# To judge the canary alone, give it a label with `canaryMetadata`, and select that in the experiment's `traffic.from`.
apiVersion: argoproj.io/v1alpha1
kind: AnalysisTemplate
metadata:
  name: mcpfault-gate
spec:
  metrics:
    - name: mcpfault
      provider:
        job:
          spec:
            # A second try would put the faults on again, and could pass by luck.
            backoffLimit: 0
            template:
              spec:
                serviceAccountName: mcpfault-gate
                restartPolicy: Never
                securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
                containers:
                  - name: gate
                    image: localhost/mcpfault:0.2.0
                    args: [start, --filename=/gate/experiment.yaml, "--timeout=10m"]
                    volumeMounts: [{name: gate, mountPath: /gate}]
                    securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
                volumes:
                  - name: gate
                    configMap:
                      name: mcpfault-gate
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: mcpfault-gate
data:
  experiment.yaml: |
    # For the demo's airline. Put your own experiment here.
    apiVersion: mcpfault.dev/v1alpha1
    kind: McpFaultExperiment
    metadata: {name: refund-gate}
    spec:
      targets:
        - selector: {matchLabels: {app: airline-tools}}
          existingConnections: drain
      startDeadline: 2m
      tools:
        - {name: issue_refund, writes: true, statusTools: [get_refund_status]}
      stages:
        - name: lost-reply
          duration: 8s
          faults:
            - match: {tools: [issue_refund]}
              when: {times: 1, per: request}
              timeout: {afterExecution: true}
        - {name: recovery, duration: 4s}
      checks:
        - noRepeatedSideEffect: {}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: mcpfault-gate
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: mcpfault-gate
rules:
  # `patch` is for aborting the run.
  - {apiGroups: [mcpfault.dev], resources: [mcpfaultexperiments], verbs: [create, get, patch]}
  - {apiGroups: [mcpfault.dev], resources: [mcpfaultreports], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: mcpfault-gate
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: mcpfault-gate}
subjects:
  - {kind: ServiceAccount, name: mcpfault-gate}
