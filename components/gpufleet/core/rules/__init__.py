"""The rules that judge values and pools. No rule knows how the values were made."""

from collections.abc import Collection, Iterator

from gpufleet.core.findings import Finding, errors_first, merged
from gpufleet.core.rules import (
    combinations,  # noqa: F401  (importing a module registers its rules)
    component_warnings,  # noqa: F401  (importing a module registers its rules)
    drivers,  # noqa: F401  (importing a module registers its rules)
    fleet,  # noqa: F401  (importing a module registers its rules)
    images,  # noqa: F401  (importing a module registers its rules)
    keys,  # noqa: F401  (importing a module registers its rules)
    mig,  # noqa: F401  (importing a module registers its rules)
    node_labels,  # noqa: F401  (importing a module registers its rules)
    ownership,  # noqa: F401  (importing a module registers its rules)
    reach,  # noqa: F401  (importing a module registers its rules)
    runtime,  # noqa: F401  (importing a module registers its rules)
    sharing,  # noqa: F401  (importing a module registers its rules)
    toolkit,  # noqa: F401  (importing a module registers its rules)
    versions,  # noqa: F401  (importing a module registers its rules)
    vgpu,  # noqa: F401  (importing a module registers its rules)
)
from gpufleet.core.rules.base import RULES
from gpufleet.core.rules.certainty import downgraded_if_unsure
from gpufleet.core.rules.subject import Source, Subject
from gpufleet.core.rules.waivers import is_waived

__all__ = ["NOT_FOR_LIVE_VALUES", "RULES", "Source", "Subject", "check"]


# The API server has already judged a live ClusterPolicy's keys, by its own version of the CRD.
NOT_FOR_LIVE_VALUES = ("unknown-key", "ignored-key", "invalid-value", "image-incomplete")


def check(subject: Subject, waive: Collection[str] = ()) -> list[Finding]:
    """Every finding that is not waived, errors first."""

    def find(case: Subject) -> Iterator[Finding]:
        for rule in RULES.values():
            if rule.name not in waive:
                yield from (f for f in rule.findings(case) if not is_waived(f.rule, f.pool, waive))

    return errors_first(merged(downgraded_if_unsure(subject, find)))
