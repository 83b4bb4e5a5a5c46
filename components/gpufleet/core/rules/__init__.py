"""Values and pools to findings. No rule knows how the values were made."""

from collections.abc import Iterable, Iterator

from gpufleet.core.findings import Finding, errors_first, invalid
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
from gpufleet.core.rules.base import RULES, Source, Subject
from gpufleet.core.rules.certainty import downgraded_if_unsure
from gpufleet.core.text import did_you_mean

__all__ = ["NOT_FOR_LIVE_VALUES", "RULES", "Source", "Subject", "check", "misspelt_waivers"]


# The API server has already judged a live ClusterPolicy's keys, by its own version of the CRD.
NOT_FOR_LIVE_VALUES = ("unknown-key", "ignored-key", "invalid-value", "image-incomplete")


def misspelt_waivers(waive: Iterable[str]) -> list[Finding]:
    return [
        invalid(
            "waive",
            f"{name!r} is not a rule that can be waived.",
            f"{did_you_mean(name, RULES)}docs/rules.md lists the rules.",
        )
        for name in sorted(set(waive) - RULES.keys())
    ]


def check(subject: Subject, waive: Iterable[str] = ()) -> list[Finding]:
    """Every finding of every rule that is not waived, errors first."""
    waived = set(waive)

    def find(case: Subject) -> Iterator[Finding]:
        for rule in RULES.values():
            yield from () if rule.name in waived else rule.findings(case)

    found = dict.fromkeys(downgraded_if_unsure(subject, find))
    return errors_first([*misspelt_waivers(waived), *found])
