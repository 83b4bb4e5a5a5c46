"""Settings that every pool component has."""

from collections.abc import Sequence
from typing import Annotated, Any

from typing_extensions import TypedDict

from gpufleet.core.findings import Problems, Refused
from gpufleet.core.pool import Pool, check_registration_labels
from gpufleet.parts.arguments import Labels, default, strict_keys


@strict_keys
class NodeSettings(TypedDict, total=False):
    labels: Annotated[Labels, default({})]
    """Node labels, besides those that gpufleet sets."""
    taints: Annotated[Sequence[str], default([])]
    """Node taints as `key=value:Effect`, besides those that gpufleet sets."""


def checked_pool(name: str, platform: str, problems: Problems, **settings: Any) -> Pool:
    """The pool. If it cannot be described, refuses with the earlier problems too."""
    try:
        pool = Pool(name, platform, **settings)
    except Refused as refused:
        problems.findings += refused.findings
        raise problems.refusal() from None
    check_registration_labels(pool.labels, problems)
    return pool


def check_size(min_size: int, max_size: int, problems: Problems) -> None:
    if min_size > max_size:
        message = f"min_size is {min_size}, above max_size, which is {max_size}."
        problems.add("min_size", message, f"Raise max_size to {min_size} or more.")
