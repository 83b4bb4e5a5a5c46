"""Base classes of the components."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, ClassVar

import pulumi
from pydantic import PlainValidator

from gpufleet.arguments.pools import Pool
from gpufleet.arguments.validation import BadValue
from gpufleet.base.config_secrets import conceal_inputs, concealed
from gpufleet.base.report import report, warn_unless_waived
from gpufleet.core.findings import Finding
from gpufleet.core.plan.impact import Watched
from gpufleet.core.pools.pool import MAX_POOLS
from gpufleet.core.text import listed
from gpufleet.updates.guard import Guard
from gpufleet.updates.left_out import check_no_release_leaves_it_out
from gpufleet.updates.pools import Recover, check_it_is_not_replaced, check_it_was_not_moved, watch
from gpufleet.updates.state import RECORD


class Component(pulumi.ComponentResource):
    def __init__(self, token: str, name: str, opts: pulumi.ResourceOptions | None) -> None:
        self._guard = Guard(self, token, name, opts)
        secrets = pulumi.ResourceOptions(transformations=[conceal_inputs])
        super().__init__(token, name, None, self._guard.options().merge(secrets))

    def _report(self, findings: Iterable[Finding]) -> None:
        """A release that is declared later may waive these, so an error waits for the checks."""
        guard = self._guard
        if guard.is_active:
            for finding in findings:
                guard.add(finding)
        else:
            warn_unless_waived((replace(f, **guard.about) for f in findings), guard.waivers, self)

    def _child(self, **options: Any) -> pulumi.ResourceOptions:
        return pulumi.ResourceOptions(parent=self, **options)

    def _export(self, *attributes: str, after: Sequence[pulumi.Resource] | None = None) -> None:
        """Registers the component's outputs, which ends its construction.

        :param after: What must be deployed for the update to count as done. Default: its children.
        """
        outputs = {name: getattr(self, name) for name in attributes}
        self.register_outputs({**concealed(outputs), RECORD: self._guard.complete(after)})


class PoolComponent(Component):
    pool: Pool
    """The `Pool` that describes its nodes."""
    description: dict[str, Any]
    """The pool as [JSON data](existing.md#the-description). It is also an output in the state."""
    node_selector: dict[str, str]
    """Puts a workload on this pool."""
    tolerations: list[dict[str, str]]
    """Lets a workload past this pool's taints."""
    resource_name: str
    """What a container requests to get one of its GPUs, or a share of one."""
    count_per_node: int | None
    """How many of `resource_name` a node offers, or the least where nodes differ. May be None."""
    resource_limits: dict[str, int]
    """A container's limits for a whole node: its GPUs, and its EFA devices if it has any."""
    pod_spec: dict[str, Any]
    """The spec of a [pod that takes a whole node](training.md#the-pod). Add the image to it."""
    claim_template: dict[str, Any] | None
    """With `rdma`, the ResourceClaimTemplate that `pod_spec` names. Create it beside the pod."""
    gpu_claim_template: dict[str, Any] | None
    """With [DRA](dra.md#a-workload), the ResourceClaimTemplate for its GPUs. None for VMs."""
    claim_pod_spec: dict[str, Any] | None
    """The spec of a pod that uses that template on this pool. Add the image to it."""
    kubeconfig: pulumi.Output[str] | None = None
    """Reaches the pool's cluster. None on Talos and IBM Cloud."""
    cluster: Mapping[str, Hashable] = {}
    """Internal. The arguments that name the pool's cluster."""
    node_image: pulumi.Input[str] | None = None
    """Internal. It changes when the nodes' image does, so that the CUDA check runs again."""
    kubernetes_version: pulumi.Input[str] | None = None
    """Internal. The version of the cluster's control plane, if the pool knows it."""
    min_nodes: int
    """Internal. The pool's `min_size`, or 0."""

    _takes_temporary_labels: ClassVar[bool] = False

    def __init__(
        self,
        token: str,
        pool: Pool,
        opts: pulumi.ResourceOptions | None,
        name: str | None = None,
        waive: Sequence[str] = (),
    ) -> None:
        super().__init__(token, name or pool.name, opts)
        self.pool = pool
        self.node_selector = pool.node_selector
        self.tolerations = pool.tolerations
        self.resource_name = pool.resource_name
        self.count_per_node = pool.count_per_node
        self.resource_limits, self.pod_spec = pool.resource_limits, pool.pod_spec
        self.claim_template = pool.claim_template
        self.gpu_claim_template, self.claim_pod_spec = pool.gpu_claim_template, pool.claim_pod_spec
        self.description, self.min_nodes = pool.description, pool.min_size or 0
        report().pools.append(pool)
        guard = self._guard
        guard.pools, guard.about, guard.waivers = [pool], {"pool": pool.name}, [*waive]
        guard.checks.append(partial(check_it_was_not_moved, guard))
        guard.checks.append(partial(check_no_release_leaves_it_out, guard))

    @classmethod
    def _needs_shared_driver(cls, args: Mapping[str, Any]) -> bool:
        """What `pool.needs_shared_driver` would be for a component with these arguments."""
        return False

    @property
    def cluster_identity(self) -> Hashable:
        """Equal for two pools that are certain to be in one cluster."""
        if not self.cluster:
            return self
        clouds = (self.get_provider(f"{cloud}:index:Any") for cloud in ("aws", "azure", "gcp"))
        return (*self.cluster.items(), *clouds)

    def _warnings_under_dra(self) -> Sequence[Finding]:
        return ()

    def _waive(self, rules: Sequence[str]) -> None:
        """Takes the waivers of the release that serves it."""
        self._guard.waivers += rules

    def _watch(self, watched: Iterable[Watched], recover: Recover) -> None:
        """States which changes disturb the pool, and how to read format 1's values for them."""
        watch(self._guard, self.pool, watched, recover)

    def _watch_identity(self, resource: pulumi.Resource, suffix: str, given: Any = None) -> None:
        """States that the nodes come and go with the child `<name>-<suffix>`.

        :param given: An input that makes a preview show a replacement merely by being unknown.
        """
        check = partial(check_it_is_not_replaced, self._guard, resource, suffix, given)
        self._guard.preview_checks.append(check)

    def _deployed(self, type_: str, suffix: str) -> Mapping[str, Any]:
        """The outputs of one of its children in the state. It is for checks alone."""
        return self._guard.state.child(self._guard.old, type_, suffix)

    def _export(self, *attributes: str, after: Sequence[pulumi.Resource] | None = None) -> None:
        common = ("description", "node_selector", "tolerations", "resource_name", "count_per_node")
        network = ("resource_limits", "pod_spec", "claim_template")
        extra = network if self.pool.has_fast_network else ()
        super()._export(*common, *extra, *attributes, after=after)


class PoolGroup:
    """A component that stands for several pools."""

    pools: Sequence[Pool | PoolComponent]
    """The pools that the release serves."""
    gates: Sequence[pulumi.Resource] = ()
    """Internal. The checks that must pass before anything about these pools changes."""
    steps: Sequence[pulumi.Resource] = ()
    """Internal. The steps that must be done before their GPUs can work."""
    inactive_pools: Collection[str] = ()
    """Internal. The pools that are not meant to take GPU work now."""
    retired: Sequence[Pool | PoolComponent] = ()
    """Internal. Pools that the release is not meant to serve any more."""
    waives: Collection[str] = ()
    """Internal. Rules that the migration waives while it runs."""
    resting = property(lambda self: self.inactive_pools)  # Its name in release format 1.


def groups_in(members: Sequence[Pool | PoolComponent | PoolGroup]) -> list[PoolGroup]:
    return [item for item in members if isinstance(item, PoolGroup)]


def flattened(members: Sequence[Pool | PoolComponent | PoolGroup]) -> list[Pool | PoolComponent]:
    return [
        pool for item in members for pool in (item.pools if isinstance(item, PoolGroup) else [item])
    ]


def pools_of(members: Sequence[Pool | PoolComponent | PoolGroup]) -> list[Pool]:
    return [member if isinstance(member, Pool) else member.pool for member in flattened(members)]


def check_pool_count(count: int) -> None:
    if count > MAX_POOLS:
        fix = "Merge pools that differ only in size or instance type, or use several clusters."
        raise BadValue(f"There are {count} pools, and one cluster takes {MAX_POOLS}.", fix)


def _members(value: Any) -> list[Pool | PoolComponent]:
    fix = "Give a list of pool components, such as EksGpuNodePool, or of Pool descriptions."
    if not isinstance(value, list | tuple) or not value:
        raise BadValue("It is not a list with at least one pool.", fix)
    for member in flattened(value):
        if not isinstance(member, Pool | PoolComponent):
            raise BadValue(f"A {type(member).__name__} is not a pool.", fix)
    check_pool_count(len(flattened(value)))
    names = Counter(pool.name for pool in pools_of(value))
    if repeated := [repr(name) for name, count in names.items() if count > 1]:
        raise BadValue(f"More than one pool is named {listed(repeated)}.", "Rename one of them.")
    return list(value)


Members = Annotated[Sequence[Pool | PoolComponent | PoolGroup], PlainValidator(_members)]
