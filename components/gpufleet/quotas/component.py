"""Shares the pools among teams, as Kueue's queues."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Unpack, cast

import pulumi

from gpufleet.base.component import Component, Members, groups_in, pools_of
from gpufleet.base.kubernetes_object import KubernetesObject
from gpufleet.base.target import ClusterTarget
from gpufleet.core import kinds
from gpufleet.core.kube.objects import Manifest, manifest, name_of
from gpufleet.core.values import lookup, merge
from gpufleet.engine.checks import Case, Results, note, resolved
from gpufleet.engine.errors import refusal, without_traceback
from gpufleet.engine.run import Run
from gpufleet.quotas import checks, objects
from gpufleet.quotas.changes import Change
from gpufleet.quotas.division import divided, size_of
from gpufleet.quotas.objects import API_VERSION
from gpufleet.quotas.settings import DEFAULT_QUEUE, NO_TOPOLOGY, GpuQuotasArgs, check_teams
from gpufleet.safeguards.identity import standing_of

_TOKEN = "gpufleet:index:GpuQuotas"


@pulumi.type_token(_TOKEN)
class GpuQuotas(Component):
    """A [Kueue queue](quotas.md) for each team, with quotas that add up to what the pools offer.
    They bind only the jobs that Kueue manages."""

    queue_labels: dict[str, dict[str, str]]
    """For each team, the label that puts a job in its queue."""
    namespaces: dict[str, str]
    """For each team, the namespace of its jobs."""
    quotas: dict[str, dict[str, int]]
    """For each team, how many GPUs it owns in each pool. With `sharing`, they are shares."""

    @without_traceback()
    def __init__(
        self, name: str, opts: pulumi.ResourceOptions | None = None, **args: Unpack[GpuQuotasArgs]
    ) -> None:
        for key in (key for key in args if "topology" in key):
            raise refusal(f"{kinds.QUOTAS} {name!r}", key, *NO_TOPOLOGY)
        self._args = args = self._validated(_TOKEN, name, GpuQuotasArgs, args)
        members, teams, run = cast(Members, args["pools"]), args["teams"], Run.current()
        self._pools = pools = sorted(pools_of(members), key=lambda pool: pool in run.avoided_pools)
        self.namespaces = {team: it["namespace"] or team for team, it in teams.items()}
        objects.check_limits(pools, self._problems)
        check_teams(teams, [pool.name for pool in pools], self._problems)
        sizes = {it.name: size_of(it, run.supplies.get(it), self._problems) for it in pools}
        self._problems.refuse_if_any()
        # A job that is sent to a pool that a migration holds back or drains would never start.
        inactive = [name for group in groups_in(members) for name in group.inactive_pools]
        self._quotas = divided(sizes, inactive, teams, self._problems)
        self._problems.refuse_if_any()
        self._target = target = ClusterTarget(self._problems.subject, members, args, opts)
        target.claim("Kueue's queues", "Give all the cluster's teams and pools to one GpuQuotas.")
        super().__init__(
            _TOKEN, name, opts, waive=args["waive"], accept=args["accept"], pools=pools
        )

        self._gate.report(objects.findings_about(pools))
        # The second may declare a queue, so it must run before the objects' own checks.
        self._gate.add(checks.check_cluster, self._check_change)
        self._provider = target.provider(name, self)
        self._declare()
        for text in objects.notes_about(pools):
            self._note(text)
        self.queue_labels = {team: {objects.QUEUE_LABEL: team} for team in teams}
        self.quotas = {team: self._quotas[team] for team in teams}
        self._export("queue_labels", "namespaces", "quotas")

    def _declare(self) -> None:
        cohort = manifest(API_VERSION, "Cohort", objects.COHORT)
        self._cohort = self._object("cohort", cohort)
        # With the cohort as its dependency, a transform would get all the metadata as an Output.
        self._owners: Any = pulumi.Output.from_input(_references_to(self._cohort))
        # No job is sent to a pool before the pool is there, or at all if its edit is refused.
        nodes = [self._cohort, *self._target.components]
        self._flavors = [
            self._owned(f"flavor-{name}", flavor, nodes)
            for name, flavor in objects.flavors(self._pools).items()
        ]
        self._queues: dict[str, KubernetesObject] = {}
        self._turns: Mapping[str, int] = {}
        for queue in self._quotas:
            self._declare_queue(queue)
        # A patch creates a namespace that is missing, and leaves one that exists to its owner.
        namespaces = {
            name: self._object(
                f"namespace-{name}",
                manifest("v1", "Namespace", name),
                patch=True,
                retain_on_delete=True,
            )
            for name in dict.fromkeys(self.namespaces.values())
        }
        for team, namespace in self.namespaces.items():
            names = {team: f"local-{team}"}
            if self._args["teams"][team]["default_queue"]:
                names[DEFAULT_QUEUE] = f"default-{namespace}"
            for queue, suffix in names.items():
                self._object(
                    suffix,
                    objects.local_queue(queue, namespace, team),
                    depends_on=[self._queues[team], namespaces[namespace]],
                    replace_on_changes=["spec.clusterQueue"],
                    delete_before_replace=True,
                )

    def _declare_queue(self, name: str) -> None:
        def prerequisites(_: object) -> list[KubernetesObject]:
            earlier = (it for it, turn in self._turns.items() if turn < self._turns[name])
            # A queue that names a missing flavor admits nothing.
            return [*self._flavors, *(self._queues[it] for it in earlier)]

        quota, others = self._quotas.get(name, {}), self._args["other_resources"]
        item = objects.cluster_queue(
            name,
            self.namespaces.get(name),
            self._pools,
            quota,
            others,
            reclaim=self._args["reclaim"],
        )
        after = pulumi.Output.all(*self._gate.passed()).apply(prerequisites)
        self._queues[name] = self._owned(f"queue-{name}", item, after)

    def _owned(self, suffix: str, item: Manifest, after: Any) -> KubernetesObject:
        """Declares an object that Kueue keeps while jobs run.

        When the whole component goes, Pulumi deletes only the cohort. Kubernetes then removes these
        as the jobs end, so nothing waits for them.
        """
        return self._object(
            suffix,
            merge(item, {"metadata": {"ownerReferences": self._owners}}),
            depends_on=after,
            deleted_with=self._cohort,
            # A job can still be admitted between the check and the deletion.
            custom_timeouts=pulumi.CustomTimeouts(delete="2m"),
        )

    def _object(
        self, suffix: str, item: Manifest, patch: bool = False, **options: Any
    ) -> KubernetesObject:
        opts = self._child(provider=self._provider, **options)
        return KubernetesObject(f"{self._case.name}-{suffix}", item, opts, patch=patch)

    async def _check_change(self, case: Case) -> Results:
        here = [it.outputs for it in (await standing_of(case)).objects_here if it.is_whole_object]
        deployed = {name_of(it): it for it in here if it["kind"] == "ClusterQueue"}
        if not (deployed and case.cluster):
            return
        live = await case.cluster.read(
            lambda reader: {
                name_of(it): it for it in reader.items(f"/apis/{API_VERSION}/clusterqueues")
            }
        )
        change = Change(self._quotas, deployed, live)
        staying = change.must_stay() if case.is_live else []
        for name in staying:
            yield partial(self._declare_queue, name)
            text = (
                f"The queue {name} is closed, and its quota is given up. Its running jobs go on, "
                "and the first update after they end deletes it."
            )
            yield note(case, text)
        yield partial(setattr, self, "_turns", change.turns([*self._quotas, *staying]))
        names = [pool.name for pool in self._pools]
        if self._args["reclaim"]:
            yield change.evictions(names)
        flavors = {name_of(it) for it in here if it["kind"] == "ResourceFlavor"}
        others = {name: it for name, it in (live or {}).items() if name not in deployed}
        if not case.is_retained:
            yield checks.held_flavors(flavors - {*names, objects.ANY_NODE}, others)


async def _references_to(cohort: KubernetesObject) -> list[Manifest] | None:
    uid = lookup(await resolved(cohort.metadata), "uid")
    owner = {"apiVersion": API_VERSION, "kind": "Cohort", "name": objects.COHORT, "uid": uid}
    return [owner] if isinstance(uid, str) else None
