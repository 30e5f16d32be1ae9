apiVersion: v2
name: mcpfault
description: Puts faults into MCP traffic on purpose, and gives a verdict on how agents coped
type: application
version: 0.2.0
appVersion: "0.2.0"
# Earlier API servers refuse the validation rules of the CRDs.
kubeVersion: ">=1.30.0-0"
