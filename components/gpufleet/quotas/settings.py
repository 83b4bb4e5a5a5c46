"""The arguments of GpuQuotas."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Annotated, Required

from pydantic import AfterValidator, Field
from typing_extensions import TypedDict

from gpufleet.arguments.types import ObjectName
from gpufleet.arguments.validation import BadValue, default, strict_keys
from gpufleet.base.component import GivenMembers
from gpufleet.base.target import ClusterArgs
from gpufleet.core.findings import Problems
from gpufleet.core.kube.labels import CONTAINER_RESOURCES, is_key

DEFAULT_QUEUE = "default"
"""Kueue gives a job without the label to its namespace's LocalQueue of this name."""
_MAX_TEAMS = 250
NO_TOPOLOGY = (
    "gpufleet does not set up Kueue's topology-aware scheduling, which counts running nodes and so "
    "finds no room on a pool that starts empty.",
    "Remove the setting. To keep a job's nodes close, use a pool with a placement group or policy.",
)


def _other_resource(name: str) -> str:
    if not is_key(name):
        raise BadValue(f"{name!r} is not a resource's name.", "Give a name such as rdma/hca.")
    if name.startswith(CONTAINER_RESOURCES):
        raise BadValue(f"{name} would have no quota.", "Remove it, and list a pool that offers it.")
    return name


@strict_keys
class Team(TypedDict, total=False):
    share: Annotated[float | None, default(None, gt=0)]
    """Its weight in every pool. Teams with 3 and 1 get three quarters and a quarter."""
    gpus: Annotated[Mapping[str, Annotated[int, Field(ge=0)]] | None, default(None)]
    """In place of `share`, its number of GPUs in each pool, by the pool's name."""
    namespace: Annotated[ObjectName | None, default(None)]
    """Where its jobs run. It is created if it is missing, and never deleted. Default: its name."""
    default_queue: Annotated[bool, default(False)]
    """Also queue its namespace's new jobs [without the label](quotas.md#jobs-without-the-label)."""


@strict_keys
class QuotaSettings(TypedDict, total=False):
    teams: Required[
        Annotated[Mapping[ObjectName, Team], Field(min_length=1, max_length=_MAX_TEAMS)]
    ]
    """Each team's part of the pools, by the team's name."""
    sizes: Annotated[Mapping[str, Annotated[int, Field(ge=0)]], default({})]
    """How many GPUs a pool can have in all, by its name. Only for one whose size is not known."""
    reclaim: Annotated[bool, default(False)]
    """Let a team take back the GPUs that it has lent, which evicts the borrower's jobs."""
    other_resources: Annotated[
        Sequence[Annotated[str, AfterValidator(_other_resource)]], default([], max_length=50)
    ]
    """Resources that jobs ask for besides GPUs, EFA, CPU, memory, huge pages and disk."""
    waive: Annotated[Sequence[str], default([])]
    """Names of rules to skip."""
    accept: Annotated[Sequence[str], default([])]
    """Tokens that [accept an edit](changing-a-fleet.md#accepting-an-edit) of the quotas, once."""


class GpuQuotasArgs(QuotaSettings, ClusterArgs, total=False):
    pools: Required[GivenMembers]
    """The pools to share, in the order in which a job tries them."""


def check_teams(args: QuotaSettings, pools: Sequence[str], problems: Problems) -> None:
    teams = args["teams"]
    named = {"sizes": args["sizes"], **{f"teams.{k}.gpus": it["gpus"] for k, it in teams.items()}}
    for key, numbers in named.items():
        for pool in (name for name in numbers or () if name not in pools):
            problems.add_unknown(key, pool, "one of the pools", pools)
    for team, it in teams.items():
        if (it["share"] is None) == (it["gpus"] is None):
            problems.add(f"teams.{team}", "A team has either share or gpus.", "Give one of them.")
        if team == DEFAULT_QUEUE and not it["default_queue"]:
            message = "Kueue gives a queue of this name every job in its namespace."
            problems.add(f"teams.{team}", message, "Rename the team, or set its default_queue.")
    defaults = Counter(it["namespace"] or team for team, it in teams.items() if it["default_queue"])
    for namespace in (name for name, count in defaults.items() if count > 1):
        message = f"More than one team in the namespace {namespace} has default_queue."
        problems.add("teams", message, "Keep it for one of them.")
