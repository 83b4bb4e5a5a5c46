"""Puts a new node group in the security group of the cluster's other nodes, and keeps it there."""

from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Final, NamedTuple

import pulumi

from gpufleet.core import kinds
from gpufleet.core.findings import Finding, ServiceError
from gpufleet.core.plan.impact import Effect, Watched, has_other_members
from gpufleet.core.pools.parsing import several
from gpufleet.core.rules.base import error_rule, warning_rule
from gpufleet.core.text import listed
from gpufleet.core.values import Unknown, holds, lookup, mappings_in
from gpufleet.eks.cluster import Cluster
from gpufleet.eks.efa import DISCOVERY_TAG, SECURITY_GROUP
from gpufleet.eks.impact import HAS_GROUPS, TEMPLATE, takes_the_nodes
from gpufleet.eks.login import deployed_group, stays_in_its_cluster
from gpufleet.eks.node_evidence import Evidence, gather
from gpufleet.eks.settings import EksGpuNodePoolArgs
from gpufleet.eks.vpc import Vpc
from gpufleet.engine.checks import Case, Results, note, resolved
from gpufleet.safeguards.pools import SettingsCheck

SECURITY_GROUP_UNCLEAR = error_rule("security-group-unclear", on=[kinds.EKS])(
    "A new pool must join the security group of the cluster's other nodes, or its pods reach "
    "neither CoreDNS nor any other pod there. gpufleet cannot tell which group that is, because "
    "there are several or because AWS does not answer.",
    "Set `node_security_group_id` to the group of the nodes that run CoreDNS.",
)
SECURITY_GROUP_UNFIT = warning_rule("security-group-unfit", on=kinds.ON_EC2)(
    "The pool's nodes are outside the security group of the cluster's other nodes, so their pods "
    "have no DNS. Or they are in two groups with the tag `kubernetes.io/cluster/NAME`, and the AWS "
    "Load Balancer Controller needs exactly one. gpufleet never moves a deployed pool by itself.",
    "Make the edit that the finding gives. Waive this rule if rules of your own admit the traffic.",
)

KEY: Final = "node_security_group_id"
_EXTRA: Final = "security_group_ids"
_ADD_NODES = (
    "If this program creates the cluster's other nodes, list them in the pool's depends_on."
)


class _Choice(NamedTuple):
    groups: Any
    """The groups that take the place of EKS's primary one. If there are none, that one stays."""
    deployed: Sequence[str] = ()
    doubt: Finding | None = None


class SecurityGroups:
    def __init__(
        self, case: Case, args: EksGpuNodePoolArgs, cluster: pulumi.Output[Cluster]
    ) -> None:
        self._case, self._args, self._cluster = case, args, cluster
        self.joined: pulumi.Output[list[str]] = pulumi.Output.from_input(self._groups())
        """See `_Choice.groups`. For a deployed pool it is known even if the cluster is not."""
        both = pulumi.Output.all(self.joined, cluster.security_group_id)
        self.shared = both.apply(lambda known: known[0] or [known[1]])
        """The groups that the nodes share with the cluster's other nodes."""

    async def watched_by(self, settings: SettingsCheck) -> SettingsCheck:
        """Returns `settings`, extended to record the choice and to judge a change to it."""
        choice, primary = await self._choice(), await resolved(self._cluster.security_group_id)

        def differ(old: Sequence[str], new: Sequence[str]) -> bool:
            # An update that failed may have left a template without a group, and so no nodes.
            has_group = bool(deployed_group(self._case))
            return has_group and {*(old or [primary])} != {*(new or [primary])}

        def rolls(key: str, value: Any, disturbs: Callable[[Any, Any], bool]) -> Watched:
            cause = f"`{key}` changed the launch template"
            return Watched(key, value, Effect.ROLLS_NODES, cause, disturbs)

        watched = [*settings.watched, rolls(KEY, choice.groups, differ)]
        shown: dict[str, Any] = {KEY: [*choice.deployed]}
        if differ(choice.deployed, []):
            # The template lists groups even without further ones, so only its members count.
            watched = [it for it in watched if it.key not in (_EXTRA, HAS_GROUPS)]
            extra, old = self._args[_EXTRA], self._case.old
            members = rolls(_EXTRA, [] if extra is None else extra, has_other_members)
            watched.append(members._replace(implied=choice.deployed))
            watched.append(rolls(HAS_GROUPS, extra is not None, lambda *_: False))
            shown[_EXTRA] = [] if old and old.outputs else None
        return replace(
            settings, watched=watched, recover=lambda it: {**settings.recover(it), **shown}
        )

    async def check(self, case: Case) -> Results:
        """Judges the groups that the nodes will have. It runs after the check of the settings."""
        if doubt := (await self._choice()).doubt:
            yield doubt.lowered(await case.may_yet_be_mended())
            return
        is_deployed = await stays_in_its_cluster(case, self._args)
        if not (vpc := await Vpc.of(case, self._cluster)):
            if case.is_live and not is_deployed and self._args[KEY] is None:
                text = f"Pool {case.name!r} gets its security group once the cluster exists."
                yield note(case, f"{text} {_ADD_NODES}")
            return
        extra = await _ids_in(self._args[_EXTRA])
        if holds(groups := [await resolved(self.shared), extra], Unknown):
            return
        carried = {*groups[0], *extra}
        if is_deployed and case.is_live and not takes_the_nodes(case.impacts):
            # A transform may have changed them.
            carried = _in_template(case) or {vpc.cluster.security_group_id}
        try:
            evidence = await gather(vpc)
        except ServiceError as reason:
            if self._args[KEY] is None:
                yield _unreadable(reason).lowered()
            return
        for message, choice in _faults(case.name, evidence, carried):
            fix = _edit_for(evidence, choice, extra) if choice else _pick_one(evidence)
            then = " That rolls its nodes." if is_deployed else ""
            yield SECURITY_GROUP_UNFIT.finding(KEY, message, fix + then)

    async def _groups(self) -> Any:
        groups = (await self._choice()).groups
        known, primary = await resolved([groups, self._cluster.security_group_id])
        return [] if known == [primary] else groups

    def _choice(self) -> Awaitable[_Choice]:
        return self._case.run.once((KEY, self._case), self._choose)

    async def _choose(self) -> _Choice:
        case, given = await self._case.ready(), self._args[KEY]
        if await stays_in_its_cluster(case, self._args):
            deployed = await self._deployed()
            return _Choice(deployed if given is None else [given], deployed)
        if given is not None:
            return _Choice([given])
        vpc, extra = await Vpc.of(case, self._cluster), await _ids_in(self._args[_EXTRA])
        if not vpc or holds(extra, Unknown):
            pending: Any = pulumi.Output.all(self._cluster, self._args[_EXTRA]).apply(lambda _: [])
            return _Choice(pending)
        try:
            evidence = await gather(vpc)
        except ServiceError as reason:
            return _Choice([], doubt=_unreadable(reason))
        best, *rivals = evidence.choices(extra)
        if rivals:
            return _Choice([], doubt=_ambiguous(evidence))
        if best == [evidence.primary]:
            return _Choice([])
        if case.state.failure:
            message = "Only the stack's state says whether this pool runs in another group already."
            fix = f"Set {KEY} to the group that it has. For a new pool, that is {best[0]}."
            return _Choice([], doubt=SECURITY_GROUP_UNCLEAR.finding(KEY, message, fix))
        return _Choice(best)

    async def _deployed(self) -> list[str]:
        case, old = self._case, self._case.old
        if old and old.outputs:
            recorded = lookup(old.record, ("settings", old.pool or case.name)) or {}
            cluster = deployed_group(case).get("clusterName")
            if not (isinstance(cluster, str) and recorded.get("cluster_name", cluster) != cluster):
                # An earlier plan has not chosen any if it did not know the cluster.
                chosen = recorded.get(KEY)
                return [*chosen] if isinstance(chosen, list) else []
        # An update that fails saves no record, so only the template shows the choice that it made.
        groups = _in_template(case) - {case.deployed(SECURITY_GROUP, "efa").get("id")}
        if not (groups and (vpc := await Vpc.of(case, self._cluster))):
            return []
        primary = vpc.cluster.security_group_id
        own = groups - {primary, *await _ids_in(self._args[_EXTRA])}
        with suppress(ServiceError):
            known = own & (await gather(vpc)).carriers.keys()  # The rest were further groups.
            own = known if known or primary in groups else own
        if primary in groups:
            return [primary, *sorted(own)] if own else []
        return sorted(own or groups)


async def check_selected(case: Case, given: Any, cluster: pulumi.Output[Cluster]) -> Results:
    """Judges the groups that Karpenter selects: those that are `given`, or else by their tag."""
    groups = await _ids_in(given)
    if holds(groups, Unknown) or not (vpc := await Vpc.of(case, cluster)):
        return
    with suppress(ServiceError):  # Karpenter's own role does the selecting, not this login.
        if given is None:
            by_tag = {f"tag:{DISCOVERY_TAG}": [vpc.cluster.name]}
            groups = [*await vpc.ids("getSecurityGroups", by_tag)]
        evidence = await gather(vpc)
        for message, choice in _faults(case.name, evidence, {*groups}) if groups else ():
            wanted = sorted({*(choice or ()), *({*groups} - evidence.tagged)})
            fix = f"Set {_EXTRA} to {wanted}." if choice else _pick_one(evidence, _EXTRA)
            yield SECURITY_GROUP_UNFIT.finding(_EXTRA, message, f"{fix} Only new nodes get that.")


async def _ids_in(given: Any) -> list[Any]:
    known = await resolved(given)
    return [known] if isinstance(known, Unknown) else [*several(known or [])]


def _in_template(case: Case) -> set[str]:
    template: Mapping[str, Any] = case.deployed(TEMPLATE, "template")
    lists = [template.get("vpcSecurityGroupIds")]
    lists += (it.get("securityGroups") for it in mappings_in(template.get("networkInterfaces")))
    return {it for ids in lists if isinstance(ids, list) for it in ids if isinstance(it, str)}


def _faults(
    pool: str, evidence: Evidence, carried: set[str]
) -> Iterator[tuple[str, list[str] | None]]:
    """Yields what is wrong with these groups, and the right ones if that is clear."""
    choices = evidence.choices(carried - evidence.tagged)
    joined = [it for it in choices if carried.issuperset(it)]
    best = next((it[0] for it in (choices, joined) if len(it) == 1), None)
    reaches_all = evidence.nodes and evidence.reached_from(carried) == evidence.nodes
    # Without a running node, only a group that was prepared for nodes is evidence.
    if not (joined or reaches_all) and (evidence.nodes or evidence.prepared):
        theirs = " or ".join(it[-1] for it in choices)
        message = (
            f"The cluster's other nodes use {theirs}, and pool {pool!r} does not. So its pods "
            "cannot reach CoreDNS, or any other pod on those nodes."
        )
        yield message, best
    elif len(tagged := sorted(carried & evidence.tagged)) > 1:
        message = (
            f"Pool {pool!r} is in several groups with the cluster's tag: {listed(tagged)}. The AWS "
            "Load Balancer Controller then fails for a service that has a target on its nodes."
        )
        yield message, best


def _edit_for(evidence: Evidence, choice: Sequence[str], extra: Collection[str]) -> str:
    edits = [f"Set {KEY} to {choice[0]!r}"]
    edits += (f"add {it!r} to {_EXTRA}" for it in choice[1:] if it not in extra)
    edits += (f"remove {it!r} from {_EXTRA}" for it in extra if it in evidence.tagged - {choice[0]})
    return f"{', and '.join(edits)}."


def _pick_one(evidence: Evidence, key: str = KEY) -> str:
    def described(group: str) -> str:
        whose = "EKS's primary group, " * (group == evidence.primary)
        return f"{group} ({whose}nodes: {len(evidence.carriers.get(group, ()))})"

    groups = listed(described(it[-1]) for it in evidence.choices())
    return f"Set {key} to the group of the nodes that run CoreDNS. The choices are {groups}."


def _ambiguous(evidence: Evidence) -> Finding:
    if evidence.nodes:
        message = "The cluster's nodes are in several security groups, and none holds them all."
        return SECURITY_GROUP_UNCLEAR.finding(KEY, message, _pick_one(evidence))
    message = "The cluster has no EC2 node yet, and several security groups that its nodes may get."
    return SECURITY_GROUP_UNCLEAR.finding(KEY, message, f"{_pick_one(evidence)} {_ADD_NODES}")


def _unreadable(reason: ServiceError) -> Finding:
    message = f"gpufleet cannot find the security group of the cluster's nodes. {reason}"
    fix = (
        "Allow the AWS provider to describe EC2's security groups, instances and network "
        f"interfaces. Or set {KEY} to the group of the nodes that run CoreDNS."
    )
    return SECURITY_GROUP_UNCLEAR.finding(KEY, message, fix)
