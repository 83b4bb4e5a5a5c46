"""Keeps an update from passing over a node group that has failed, or whose roll has.

The provider saves a group even if creating or rolling it fails, and the next update then finds
nothing to do. So a group that is beyond repair is replaced, and any other failure stops the update.
"""

import shlex
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import pulumi

from gpufleet.core import kinds
from gpufleet.core.findings import ServiceError
from gpufleet.core.plan.impact import Effect, Impact, Step
from gpufleet.core.rules.base import error_rule
from gpufleet.core.values import lookup
from gpufleet.eks import login, reasons
from gpufleet.eks.cluster import Cluster
from gpufleet.eks.impact import TEMPLATE, takes_the_nodes
from gpufleet.eks.reasons import Group, Reason
from gpufleet.eks.release_pin import TEMPLATE_INPUT, age_of
from gpufleet.engine import sdk
from gpufleet.engine.checks import Case, Edit, Results, resolved

NODE_GROUP_FAILED = error_rule("node-group-failed", on=[kinds.EKS])(
    "EKS reports that the pool's node group has failed, or that it still runs what a failed roll "
    "was meant to replace. Pulumi's state does not show that. It is only a warning if this update "
    "replaces the group, or if the group merely lacks capacity.",
    "Remove the cause that EKS gives, and follow the finding.",
)

_KEY = "node_group"
_BEYOND_REPAIR = ("CREATE_FAILED", "DELETE_FAILED")
_LACK_OF_CAPACITY = {"AsgInstanceLaunchFailures", "InstanceLimitExceeded"}
_FAILED_BEFORE = "#initerror"
_MARK = "gpufleet replaced the failed group "


class Health:
    def __init__(
        self, args: login.EksClusterArgs, cluster: pulumi.Output[Cluster], live: pulumi.Output[Any]
    ) -> None:
        """:param live: The group as EKS describes it, in a list that is empty if it is new."""
        self._args, self._cluster, self._live = args, cluster, live

    async def is_beyond_repair(self, case: Case) -> bool:
        return getattr(await self._group(case), "status", None) in _BEYOND_REPAIR

    async def replacement(self, case: Case) -> Results:
        """Has a group that is beyond repair replaced. Protection judges that like any other."""
        mark = str(case.deployed(TEMPLATE, "template").get("description"))
        if await self.is_beyond_repair(case):
            group = await self._group(case)
            mark, step = _MARK + group.node_group_name, Step(_KEY, group.node_group_name)
            cause = f"EKS reports its group as {group.status}. That group is deleted first"
            yield Impact(case.name, Effect.REPLACES_POOL, cause, step=step)
            # The engine forgets the failure in a refresh, so the template gets a new version too.
            triggers = [TEMPLATE_INPUT, _FAILED_BEFORE]
            yield Edit.options("nodes", replace_on_changes=triggers, delete_before_replace=True)
        elif case.is_live and login.deployed_group(case) and not await self._group(case):
            # Someone has deleted the group. If it had failed, the engine still knows that.
            yield Edit.options("nodes", replace_on_changes=[_FAILED_BEFORE])
        if mark.startswith(_MARK):  # Removing it later would roll the nodes.
            yield Edit.inputs("template", lambda props: {"description": mark, **props})

    async def check(self, case: Case) -> Results:
        """Reports a failure. It runs after the checks that find what the update does."""
        if not (group := await self._group(case)):
            return
        lag, is_replaced = (
            _lag(login.deployed_group(case), group),
            Effect.REPLACES_POOL in case.effects,
        )
        subject = f"The node group of pool {case.name!r}"
        if group.status in ("CREATING", "DELETING") or (lag and group.status == "UPDATING"):
            fix = f"Wait until EKS has finished. Then run {_refresh(case)}, and pulumi up again."
            yield NODE_GROUP_FAILED.finding(_KEY, f"{subject} is still {group.status}.", fix)
        elif lag and group.status not in _BEYOND_REPAIR:
            said, _ = await self._ask(case, group, reasons.update_errors)
            fix = (
                f"Remove the cause, or set force_update if pods did not drain. Then run "
                f"{_refresh(case)}, after which pulumi up rolls the nodes again."
            )
            message = f"{subject} did not finish its roll: {lag}. {said}"
            yield NODE_GROUP_FAILED.finding(_KEY, message, fix).lowered(is_replaced)
        elif group.status in (*_BEYOND_REPAIR, "DEGRADED"):
            said, codes = await self._ask(case, group, reasons.health_issues)
            fix = "This update replaces the group. Remove the cause first, or it will fail again."
            if not is_replaced:
                fix = (
                    "Remove the cause, and EKS makes the group ACTIVE again. If that takes an "
                    "update of this stack, waive this rule for that update."
                )
            # A shortage of GPUs is common and passes, and must not hold up every other pool.
            may_go_on = takes_the_nodes(case.impacts) or (codes and codes <= _LACK_OF_CAPACITY)
            message = f"{subject} is {group.status}. {said}"
            yield NODE_GROUP_FAILED.finding(_KEY, message, fix).lowered(may_go_on)

    async def _group(self, case: Case) -> Any:
        found = await self._live.future() if case.is_live and login.deployed_group(case) else None
        return found[0] if found else None

    async def _ask(
        self, case: Case, live: Any, read: Callable[[Group], list[Reason]]
    ) -> tuple[str, set[str]]:
        """Returns EKS's own reasons as a sentence, and their codes."""
        cluster: Any = await self._cluster.future()
        who = await resolved([login.profile_of(self._args, case), self._args["aws_role_arn"]])
        profile, role = (it if isinstance(it, str) else None for it in who)
        group = Group(cluster.name, live.node_group_name, live.arn, cluster.region, profile, role)
        try:
            found = await sdk.in_thread(partial(read, group))
            quoted = "; ".join(
                dict.fromkeys(f"{it.code}: {it.message.rstrip('.')}" for it in found)
            )
            said = f'EKS says "{quoted}".' if found else "EKS gives no reason."
        except ServiceError as failure:
            found, said = [], f"The EKS console shows why, but gpufleet cannot read that. {failure}"
        return login.unnamed(said, case, cluster), {it.code for it in found}


def _lag(saved: Mapping[str, Any], live: Any) -> str | None:
    """Says how the live group is behind Pulumi's state. One that is ahead was rolled by hand."""
    wanted = str(lookup(saved, "launchTemplate.version"))
    running = str(live.launch_templates[0].version) if live.launch_templates else ""
    if wanted.isdigit() and running.isdigit() and int(running) < int(wanted):
        return f"it has version {running} of its launch template, and not {wanted}"
    releases = live.release_version, saved.get("releaseVersion")
    # A custom AMI's ID stands in for its release.
    is_comparable = all(isinstance(it, str) and it[:1].isdigit() for it in releases)
    if is_comparable and age_of(releases[0]) < age_of(str(releases[1])):
        return "it has the release {}, and not {}".format(*releases)
    return None


def _refresh(case: Case) -> str:
    urns = (it.urn for it in (case.old.children if case.old else ()) if it.type == login.NODE_GROUP)
    return f"`pulumi refresh --target {shlex.quote(next(urns))}`"
