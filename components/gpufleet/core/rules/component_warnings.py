"""Warnings that a component gives from what it alone knows. Listed here to be named and waived."""

from gpufleet.core.findings import Finding, Severity
from gpufleet.core.rules.base import RULES, Rule, Subject


def _advice(name: str, explanation: str, fix: str) -> Rule[Subject]:
    RULES[name] = Rule(name, Severity.WARNING, explanation, fix, lambda _: ())
    return RULES[name]


def advise(rule: Rule[Subject], key: str, message: str, fix: str | None = None) -> Finding:
    return Finding(rule.name, rule.severity, key, message, fix or rule.fix)


NO_COUNTERPART = _advice(
    "no-counterpart",
    "A setting of Opni's GpuPolicyAdapter has no counterpart, or no effect, in today's operator.",
    "Remove it.",
)
DOCKER_UNSUPPORTED = _advice(
    "docker-unsupported",
    "The operator still detects Docker, but NVIDIA no longer lists it as supported.",
    "Move the GPU nodes to containerd, or waive this rule to try it.",
)
AUTOSCALER_IS_PAID = _advice(
    "autoscaler-is-paid",
    "From Claudie 0.15 the autoscaler is a paid option. Without it a pool stays at its minimum.",
    "Waive this rule if you have the autoscaler. If not, give the pool a count, and a gpu_count "
    "too if it already exists, as Claudie refuses to drop that.",
)
