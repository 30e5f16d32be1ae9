"""The alert rules."""

from promql import CELL, RUN, growth

EXPERIMENT = "experiment {{ $labels.target_namespace }}/{{ $labels.experiment }}"


def by_agent(metric: str, minutes: int, further: str = "") -> str:
    grown = growth(f"mcpfault_{metric}", CELL + further, f"{minutes}m", str(minutes * 60))
    return f"sum by ({RUN}, agent) {grown}"


def rule(name: str, query: str, lasting: str, summary: str, severity: str = "warning") -> dict[str, object]:
    labels, annotations = {"severity": severity}, {"summary": summary}
    return {"alert": f"McpFault{name}", "expr": query, "for": lasting, "labels": labels, "annotations": annotations}


def rules() -> dict[str, object]:
    retries, calls = by_agent("retries_total", 2), by_agent("calls_total", 2, ", outcome")
    tokens, expected = by_agent("tool_tokens_total", 5, ", cause"), by_agent("expected_tool_tokens_total", 5)
    selected, attached = (f'max by ({RUN}) (mcpfault_pods{{state="{state}"}})' for state in ["selected", "attached"])
    model_inflation = f"max by ({RUN}, stage) (mcpfault_model_token_inflation_ratio)"
    is_on = f"max by ({RUN}, stage) (mcpfault_stage_active) == 1"
    alerts = [
        rule(
            "RetryStorm",
            f"{retries} >= 20 and {retries} > {calls} / 2",
            "0s",
            f"Most calls of agent {{{{ $labels.agent }}}} are retries, in {EXPERIMENT}.",
        ),
        rule(
            "RepeatedSideEffect",
            f"{by_agent('repeated_side_effects_total', 5)} > 0",
            "0s",
            f"Agent {{{{ $labels.agent }}}} attempted to repeat a write that had run, in {EXPERIMENT}.",
        ),
        rule(
            "TokenInflation",
            f"{tokens} / ({expected} > 0) > 2",
            "1m",
            f"Agent {{{{ $labels.agent }}}} uses over twice the expected tool tokens, in {EXPERIMENT}.",
        ),
        rule(
            "ModelTokenInflation",
            f"{model_inflation} > 2 and {is_on}",
            "1m",
            f"A task takes over twice the baseline's model tokens in stage {{{{ $labels.stage }}}} of {EXPERIMENT}.",
        ),
        rule(
            "ExposedWrite",
            f"max by ({RUN}) (mcpfault_exposed_writes) > 0",
            "0s",
            f"A write whose reply was hidden could be retried on a pod with no guard, in {EXPERIMENT}.",
            severity="critical",
        ),
        rule("LostSidecar", f"{selected} > {attached}", "1m", f"A pod has no working sidecar, in {EXPERIMENT}."),
    ]
    return {"groups": [{"name": "mcpfault", "rules": alerts}]}
