apiVersion: v2
name: mcpfault-gate
description: A Helm test that passes only if an mcpfault experiment does. Copy its template into your agent's chart.
type: application
version: 0.2.0
