{{- /* docs/guides/security.md says what each permission is for. */ -}}
{{- $name := include "mcpfault.name" . -}}
{{- $clusterName := include "mcpfault.clusterName" . -}}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "mcpfault.metadata" . | nindent 2 }}
{{- range $namespace := .Values.namespaces | default (list "") }}
{{- $kind := empty $namespace | ternary "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $clusterName }}-experiments
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "mcpfault.labels" $ | nindent 4 }}
rules:
  - {apiGroups: [mcpfault.dev], resources: [mcpfaultexperiments], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [mcpfault.dev], resources: [mcpfaultschedules], verbs: [get, list, watch]}
  - {apiGroups: [mcpfault.dev], resources: [mcpfaultexperiments/status, mcpfaultschedules/status], verbs: [patch]}
  - {apiGroups: [mcpfault.dev], resources: [mcpfaultreports], verbs: [get, create, patch]}
  - {apiGroups: [""], resources: [namespaces], verbs: {{ empty $namespace | ternary "[list, watch]" "[get]" }}}
  - {apiGroups: [""], resources: [pods, services], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods/ephemeralcontainers], verbs: [patch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
  {{- if include "mcpfault.webhook" $ }}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $clusterName }}-experiments
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "mcpfault.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $clusterName }}-experiments}
{{ include "mcpfault.subjects" $ }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "mcpfault.metadata" . | nindent 2 }}
rules:
  # Kubernetes cannot limit `create` by name.
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [{{ $name }}-authority], verbs: [get, update]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ $name }}], verbs: [get, update]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [mcpfault-halt], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "mcpfault.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
{{ include "mcpfault.subjects" . }}
{{- if (.Values.otlp | default dict).enabled }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $clusterName }}-senders
  labels: {{- include "mcpfault.labels" . | nindent 4 }}
rules:
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $clusterName }}-senders
  labels: {{- include "mcpfault.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $clusterName }}-senders}
{{ include "mcpfault.subjects" . }}
{{- end }}
