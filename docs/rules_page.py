"""docs/rules.md, from the rules' docstrings and examples."""

from collections.abc import Iterator

from gpufleet.core.diagnosis.diagnose import ALL_RULES
from gpufleet.core.rules import RULES


def blocks() -> Iterator[str]:
    yield "# Rules"
    yield (
        "An **error** means that GPUs will not work, and stops a preview. A **warning** means "
        "risky or ignored. Waive a rule by its name, with `waive` on `GpuOperatorRelease` or "
        "`--waive` on the command line. "
        "Four findings cannot be waived: `invalid-setting` and `unknown-setting` for bad "
        "arguments, [`migration-gate`](migration.md) and [`cuda-check-failed`](cuda-check.md)."
    )
    sections = {
        "Values and pools": sorted(RULES),
        "Live clusters (`doctor` only)": [name for name in ALL_RULES if name not in RULES],
    }
    for title, names in sections.items():
        yield f"## {title}"
        for rule in (ALL_RULES[name] for name in names):
            yield f"### {rule.name}"
            yield f"**{rule.severity.capitalize()}.** {rule.explanation}"
            yield f"Fix: {rule.fix}"
