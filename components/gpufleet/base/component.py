"""Base classes of the components."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import Annotated, Any, ClassVar, TypeVar

import pulumi
from pydantic import PlainValidator

from gpufleet.arguments.descriptions import with_described_pools
from gpufleet.arguments.pools import Pool
from gpufleet.arguments.validation import BadValue, Shape, validated
from gpufleet.core import kinds
from gpufleet.core.deployed.records import RECORD
from gpufleet.core.deployed.state import Deployed
from gpufleet.core.findings import Finding, Problems, Refused
from gpufleet.core.plan.impact import Watched
from gpufleet.core.pools.pool import MAX_POOLS
from gpufleet.core.pools.supply import Supply
from gpufleet.core.rules.waivers import mistakes_in_waivers
from gpufleet.core.text import listed
from gpufleet.engine.checks import Stage
from gpufleet.engine.gate import Gate
from gpufleet.engine.run import Case, Run
from gpufleet.engine.secrets import conceal_inputs, concealed
from gpufleet.safeguards.children import check_children
from gpufleet.safeguards.lock import Lock
from gpufleet.safeguards.pools import SettingsCheck, check_it_was_not_moved
from gpufleet.safeguards.removals import verdict_on
from gpufleet.safeguards.unserved import check_unserved, check_unserved_early

Args = TypeVar("Args")

CLOUDS = ("aws", "azure", "gcp")
"""The providers' packages whose account or region decides which cluster a name means."""


class Component(pulumi.ComponentResource):
    def __init__(
        self, token: str, name: str, opts: pulumi.ResourceOptions | None, **facts: Any
    ) -> None:
        """Joins the current run. `facts` are fields of the component's `Case`, such as `waive`."""
        run, kind = Run.current(), token.removeprefix(kinds.TOKEN_START)
        self._case = case = Case(run, self, kind, name, opts or pulumi.ResourceOptions(), **facts)
        own_pool = [pool.name for pool in case.pools] if kind in kinds.POOLS else None
        if mistakes := [*mistakes_in_waivers(case.waive, self._reporters(), own_pool)]:
            raise Refused(f"{kind} {name!r}", mistakes)
        verdict = verdict_on(run)
        self._gate = verdict.admit(case) if verdict else Gate(case, None)
        self._gate.add(check_children, stage=Stage.END)
        self._lock = Lock(self._gate)
        more = pulumi.ResourceOptions(transformations=[self._lock.see_child, conceal_inputs])
        super().__init__(token, name, None, self._gate.options().merge(more))

    def _validated(self, token: str, name: str, schema: type[Args], given: Any) -> Args:
        """Returns the arguments with their defaults, and starts `_problems` for further checks."""
        self._problems = Problems(f"{token.removeprefix(kinds.TOKEN_START)} {name!r}")
        return validated(self._problems.subject, schema, given)

    def _reporters(self) -> list[str]:
        """Returns the kinds of component whose rules it can waive."""
        return [case.kind for case in (self._case, *self._case.serves)]

    def _note(self, text: str) -> None:
        self._case.run.note(text, self)

    def _child(self, **options: Any) -> pulumi.ResourceOptions:
        return pulumi.ResourceOptions(parent=self, **options)

    def _export(self, *attributes: str, after: Sequence[pulumi.Resource] | None = None) -> None:
        """Registers the component's outputs, which ends its construction.

        :param after: What must be deployed for the update to count as done. Default: its children.
        """
        outputs = {name: getattr(self, name) for name in attributes}
        self._gate.add(self._lock.check)
        self.register_outputs({**concealed(outputs), RECORD: self._gate.complete(after)})


def printable_name(name: object) -> str | None:
    """Returns a cluster's name for use in a message, or None if it is an Output or is secret."""
    return name if isinstance(concealed(name), str) and isinstance(name, str) else None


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

    _takes_temporary_labels: ClassVar[bool] = False
    _keeps_running_nodes: ClassVar[bool] = False
    """A new image reaches only the nodes that start later."""
    _declare_agent: Any = None
    """Adds its cloud's monitoring agent to a release, which itself imports no cloud's SDK."""

    def __init__(
        self,
        token: str,
        pool: Pool,
        opts: pulumi.ResourceOptions | None,
        name: str | None = None,
        waive: Sequence[str] = (),
        supply: Supply | None = None,
    ) -> None:
        facts = {"pools": [pool], "about": {"pool": pool.name}, "waive": waive}
        super().__init__(token, name or pool.name, opts, **facts)
        self.pool = pool
        self.node_selector = pool.node_selector
        self.tolerations = pool.tolerations
        self.resource_name = pool.resource_name
        self.count_per_node = pool.count_per_node
        self.resource_limits, self.pod_spec = pool.resource_limits, pool.pod_spec
        self.claim_template = pool.claim_template
        self.gpu_claim_template, self.claim_pod_spec = pool.gpu_claim_template, pool.claim_pod_spec
        self.description = pool.description
        self._case.run.pools.append(pool)
        self._case.run.supplies[pool] = supply or Supply()
        self._gate.add(check_it_was_not_moved, check_unserved_early)
        self._gate.add(check_unserved, stage=Stage.END)

    def _is_in(self, **cluster: Any) -> None:
        """States the arguments that name the pool's cluster."""
        self.cluster = cluster
        self._case.cluster_name = printable_name(cluster["cluster_name"])

    @classmethod
    def _needs_shared_driver(cls, args: Mapping[str, Any]) -> bool:
        """Returns what `pool.needs_shared_driver` would be, given a component's arguments."""
        return False

    @property
    def cluster_identity(self) -> Hashable:
        """A value that is equal for two pools if they are certain to be in one cluster."""
        if not self.cluster:
            return self
        clouds = (self.get_provider(f"{cloud}:index:Any") for cloud in CLOUDS)
        return (*self.cluster.items(), *clouds)

    def _warnings_under_dra(self) -> Sequence[Finding]:
        return ()

    def _watch(
        self, watched: Iterable[Watched], recover: Callable[[Deployed], Mapping[str, Any]]
    ) -> None:
        """States which changes disturb the pool, and how its children show the deployed values."""
        self._gate.add(SettingsCheck(self.pool, [*watched], recover))

    def _export(self, *attributes: str, after: Sequence[pulumi.Resource] | None = None) -> None:
        case = self._case
        # With it on record, the pool's pods can be read even after it has left the program.
        if case.is_live and self.kubeconfig is not None and case.kind != kinds.CLAUDIE_POOL:
            case.kubeconfig = case.record["kubeconfig"] = self.kubeconfig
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
    drained: Collection[str] = ()
    """Internal. Pools that it has emptied, so that no work is lost when they leave."""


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


def _members(given: Any) -> list[Pool | PoolComponent]:
    fix = "Give a list of pool components, such as EksGpuNodePool, or of Pool descriptions."
    is_list = isinstance(given, list | tuple | pulumi.Output | pulumi.StackReference)
    if not (is_list and given):
        raise BadValue("It is not a list with at least one pool.", fix)
    if not (value := [*with_described_pools(given)]):
        if Run.current().has_unread_pools:
            message = "All its pools are another stack's, which cannot be read here."
            raise BadValue(message, "Run pulumi preview, which reads them.")
        raise BadValue("None of its outputs gives a pool, and a release needs one.", fix)
    for member in flattened(value):
        if not isinstance(member, Pool | PoolComponent):
            raise BadValue(f"A {type(member).__name__} is not a pool.", fix)
    check_pool_count(len(flattened(value)))
    names = Counter(pool.name for pool in pools_of(value))
    if repeated := [repr(name) for name, count in names.items() if count > 1]:
        raise BadValue(f"More than one pool is named {listed(repeated)}.", "Rename one of them.")
    return value


Members = Annotated[Sequence[Pool | PoolComponent | PoolGroup], PlainValidator(_members)]
GivenMembers = Annotated[
    Sequence[Pool | PoolComponent | PoolGroup | Mapping[str, Any] | pulumi.Output[Any]]
    | pulumi.Output[Any],
    PlainValidator(_members),
    Shape(Members),
]
"""What a release takes. Validation turns it into `Members`."""
