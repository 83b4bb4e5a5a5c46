"""Shares the pools among teams, as Kueue's queues."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Unpack, cast

import pulumi

from gpufleet.base.component import Component, Members, pools_of
from gpufleet.base.kubernetes_object import KubernetesObject
from gpufleet.base.target import ClusterTarget
from gpufleet.core import kinds
from gpufleet.core.kube.objects import Manifest, manifest
from gpufleet.core.values import lookup, merge
from gpufleet.engine.checks import Case, Results, note, resolved
from gpufleet.engine.errors import refusal, without_traceback
from gpufleet.engine.run import Run
from gpufleet.quotas import checks, objects
from gpufleet.quotas.division import quotas_for
from gpufleet.quotas.settings import DEFAULT_QUEUE, NO_TOPOLOGY, GpuQuotasArgs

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
    """For each team, how many GPUs it owns in each pool."""

    @without_traceback()
    def __init__(
        self, name: str, opts: pulumi.ResourceOptions | None = None, **args: Unpack[GpuQuotasArgs]
    ) -> None:
        if key := next((key for key in args if "topology" in key), None):
            raise refusal(f"{kinds.QUOTAS} {name!r}", key, *NO_TOPOLOGY)
        self._args = args = self._validated(_TOKEN, name, GpuQuotasArgs, args)
        members, teams, run = cast(Members, args["pools"]), args["teams"], Run.current()
        pools = sorted(pools_of(members), key=lambda pool: pool in run.avoided_pools)
        objects.check_limits(pools, args["other_resources"], self._problems)
        self._quotas = quotas_for(pools, args, run, self._problems)
        target = ClusterTarget(self._problems.subject, members, args, opts)
        target.claim("Kueue's queues", "Give all the cluster's teams and pools to one GpuQuotas.")
        facts = {"waive": args["waive"], "accept": args["accept"], "pools": pools}
        super().__init__(_TOKEN, name, opts, **facts)

        self.namespaces = {team: it["namespace"] or team for team, it in teams.items()}
        self.queue_labels = {team: {objects.QUEUE_LABEL: team} for team in teams}
        self.quotas = {team: self._quotas[team] for team in teams}
        self._gate.report(objects.findings_about(pools))
        for text in objects.notes_about(pools):
            self._note(text)
        # The second may declare a queue, so it must run before the objects' own checks.
        self._gate.add(checks.check_cluster, self._check_change)
        self._in_cluster = partial(self._child, provider=target.provider(name, self))
        # No job is sent to a pool before the pool is there, or at all if its edit is refused.
        self._flavors = [
            self._declare_owned(f"flavor-{flavor}", item, target.components)
            for flavor, item in objects.flavors(pools).items()
        ]
        self._queues: dict[str, KubernetesObject] = {}
        self._turns: Mapping[str, int] = {}
        for queue in self._quotas:
            self._declare_queue(queue)
        for namespace in dict.fromkeys(self.namespaces.values()):
            self._declare_local_queues(namespace)
        self._export("queue_labels", "namespaces", "quotas")

    def _declare_queue(self, name: str) -> None:
        def prerequisites(_: object) -> list[KubernetesObject]:
            earlier = (it for it, turn in self._turns.items() if turn < self._turns[name])
            # A queue that names a missing flavor admits nothing.
            return [*self._flavors, *(self._queues[it] for it in earlier)]

        quota, namespace = self._quotas.get(name, {}), self.namespaces.get(name)
        item = objects.cluster_queue(name, namespace, quota, self._case.pools, self._args)
        after = pulumi.Output.all(*self._gate.passed()).apply(prerequisites)
        self._queues[name] = self._declare_owned(f"queue-{name}", item, after)

    def _declare_owned(self, suffix: str, item: Manifest, after: Any) -> KubernetesObject:
        """Declares an object that Kueue holds on to while jobs run, so that Pulumi would hang.

        Pulumi deletes only its owner, an empty Cohort. Kubernetes then deletes the object itself.
        The option `deleted_with` would corrupt the state when the component is renamed.
        """
        name = self._case.name
        cohort = manifest(objects.API_VERSION, "Cohort", f"gpufleet.owner-of-{suffix}")
        owner = KubernetesObject(f"{name}-owner-of-{suffix}", cohort, self._in_cluster())

        # With a dependency in it, a transform would get all the metadata as one Output.
        async def references() -> Any:
            uid = lookup(await resolved(owner.metadata), "uid")
            own = {"apiVersion": objects.API_VERSION, "kind": "Cohort", **cohort["metadata"]}
            return [{**own, "uid": uid}] if isinstance(uid, str) else None

        owned = {"metadata": {"ownerReferences": pulumi.Output.from_input(references())}}
        opts = self._in_cluster(depends_on=after, retain_on_delete=True)
        opts = opts.merge(pulumi.ResourceOptions(depends_on=[owner]))
        return KubernetesObject(f"{name}-{suffix}", merge(item, owned), opts)

    def _declare_local_queues(self, namespace: str) -> None:
        name, item = self._case.name, manifest("v1", "Namespace", namespace)
        # A patch creates a namespace that is missing, and leaves one that exists to its owner.
        opts = self._in_cluster(retain_on_delete=True)
        patch = KubernetesObject(f"{name}-namespace-{namespace}", item, opts, patch=True)
        for team in (team for team, it in self.namespaces.items() if it == namespace):
            suffixes = {team: f"local-{team}"}
            if self._args["teams"][team]["default_queue"]:
                suffixes[DEFAULT_QUEUE] = f"default-{namespace}"
            opts = self._in_cluster(
                depends_on=[self._queues[team], patch],
                replace_on_changes=["spec.clusterQueue"],
                delete_before_replace=True,
            )
            for queue, suffix in suffixes.items():
                item = objects.local_queue(queue, namespace, team)
                KubernetesObject(f"{name}-{suffix}", item, opts)

    async def _check_change(self, case: Case) -> Results:
        change = await checks.change_of(case, self._quotas)
        closing = change.to_close(is_retained=case.is_retained) if case.is_live else []
        for name in closing:
            yield partial(self._declare_queue, name)
            text = f"The queue {name} is closed. An update deletes it once it has no running job."
            yield note(case, text)
        yield partial(setattr, self, "_turns", change.turns([*self._quotas, *closing]))
        if self._args["reclaim"]:
            yield change.evictions(pool.name for pool in case.pools)
