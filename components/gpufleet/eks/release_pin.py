"""Keeps a node group on its `release_version`.

The provider sends that version only when it changes. An update that changes only the launch
template therefore moves the group to the newest AMI, and EKS cannot move a group back. Only a new
group is sure to start from the pin, so in those two cases the group is replaced.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import pulumi

from gpufleet.core import kinds
from gpufleet.core.findings import Problems
from gpufleet.core.plan.impact import NOT_KNOWN_YET, Effect, Impact, Step
from gpufleet.core.rules.base import error_rule
from gpufleet.core.values import Unknown
from gpufleet.core.versions import line_of, version_in
from gpufleet.eks.login import deployed_group
from gpufleet.eks.rolling import must_make_room
from gpufleet.eks.settings import EksPoolSettings, check_release
from gpufleet.engine.checks import Case, Edit, Results, resolved
from gpufleet.engine.errors import without_traceback

RELEASE_NOT_FOR_CLUSTER = error_rule("release-not-for-cluster", on=[kinds.EKS])(
    "Each AMI version of AL2023 is built for one Kubernetes version, and EKS creates a node group "
    "only if that is the cluster's. For a group that stays, this is a warning.",
    "Set `release_version` to an AMI version for the cluster's Kubernetes version.",
)

TEMPLATE_INPUT, _RELEASE = "launchTemplate", "releaseVersion"
_KEEPS_THE_PIN = "only a new group keeps its `release_version` (raise that too, to roll instead)"
_MAKES_ROOM = "The old group is deleted first, to make room in its reservation"


def checked_input(subject: str, pool: str, args: EksPoolSettings) -> Any:
    """Returns `release_version`. If it is an Output, it is checked once it is known."""

    def checked(release: str) -> str:
        problems = Problems(subject)
        check_release(args["image"], release, problems)
        with without_traceback(pool=pool):
            problems.refuse_if_any()
        return release

    given = args["release_version"]
    return given.apply(checked) if isinstance(given, pulumi.Output) else given


class Pin(NamedTuple):
    """A group's wanted and deployed releases. Both are None unless it is pinned and deployed."""

    pool: str
    wanted: Any = None
    deployed: Any = None
    deletes_first: bool = False

    @property
    def is_known(self) -> bool:
        return isinstance(self.wanted, str) and isinstance(self.deployed, str)

    @property
    def is_kept(self) -> bool:
        return self.is_known and self.wanted == self.deployed

    def changes(self) -> Iterator[Impact | Edit]:
        """Yields what a change of the release itself does, and how Pulumi must carry it out."""
        rolls = partial(Impact, self.pool, Effect.ROLLS_NODES)
        if isinstance(self.wanted, Unknown):
            yield rolls(f"`release_version` {NOT_KNOWN_YET}").pending()
        elif self.wanted and self.deployed is None:
            yield rolls("`release_version` may differ from what the cloud chose").pending()
        elif self.deletes_first:
            yield Edit.options("nodes", delete_before_replace=True)
        elif self.is_known and not self.is_kept:
            yield Edit("nodes", _let_template_change)
            if age_of(self.wanted) < age_of(self.deployed):
                cause = f"`release_version` is older than {self.deployed}, and EKS cannot go back"
                step = Step.of("release_version", self.deployed, self.wanted)
                yield Impact(self.pool, Effect.REPLACES_POOL, cause, step=step)
                yield Edit.options("nodes", replace_on_changes=[_RELEASE])
            else:
                yield rolls(f"`release_version` goes from {self.deployed} to {self.wanted}")

    def consequences(self, impact: Impact) -> Iterator[Impact]:
        """Yields the impact. A roll becomes a replacement if the pinned release stays the same."""
        may_be_kept = self.wanted and (self.is_kept or not self.is_known)
        if impact.effect is Effect.ROLLS_NODES and may_be_kept:
            if not self.is_kept:
                yield impact
            reason, stop, advice = impact.cause.partition(". ")
            cause = f"{reason}, and {_KEEPS_THE_PIN}{stop}{advice}"
            replaces = impact._replace(effect=Effect.REPLACES_POOL, cause=cause)
            impact = replaces.pending(not self.is_kept)
        if impact.effect is Effect.REPLACES_POOL and self.deletes_first:
            impact = impact._replace(cause=f"{impact.cause}. {_MAKES_ROOM}")
        yield impact


async def compare(case: Case, args: EksPoolSettings) -> Pin:
    if args["release_version"] is None or not (group := deployed_group(case)):
        return Pin(case.name)
    pin = Pin(case.name, await case.comparable(args["release_version"]), group.get(_RELEASE))
    # The old group may go first only if the new one's release is known to exist.
    return pin._replace(deletes_first=pin.is_kept and await must_make_room(case, args))


async def check_fits_cluster(case: Case, args: EksPoolSettings, version: Any) -> Results:
    """Reports an AL2023 release whose kubelet is not of the cluster's `version`."""
    if args["release_version"] is None or args["image"] != "al2023":
        return
    wanted, cluster = await resolved([args["release_version"], version])
    if not (isinstance(wanted, str) and isinstance(cluster, str)) or line_of(wanted) == cluster:
        return
    # A plan without `--against` has no state, so it cannot tell that the group is new.
    has_state = not case.state.failure and (case.is_live or case.state.components)
    is_created = (has_state and not deployed_group(case)) or Effect.REPLACES_POOL in case.effects
    message = f"{wanted} is not for the cluster's Kubernetes version, {cluster}."
    yield RELEASE_NOT_FOR_CLUSTER.finding("release_version", message).lowered(not is_created)


def _let_template_change(args: pulumi.ResourceTransformArgs) -> None:
    paths = args.opts.replace_on_changes or ()
    args.opts.replace_on_changes = [path for path in paths if path != TEMPLATE_INPUT]


def age_of(release: str) -> tuple[Any, ...]:
    version = version_in(release)
    return (version.release if version else (), release.partition("-")[2])
