"""The resources of one release, and the interface of the installers that declare them."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Protocol

import pulumi
from pulumi_kubernetes.helm.v3 import Release as HelmRelease

from gpufleet.base.component import Component, groups_in
from gpufleet.base.kubernetes_object import KubernetesObject
from gpufleet.base.target import ClusterTarget
from gpufleet.core.kube import objects
from gpufleet.core.kube.objects import Manifest, annotated, privileged_namespace
from gpufleet.core.plan.driver_objects import driver_name
from gpufleet.core.plan.release import ReleasePlan
from gpufleet.core.pools.listing import pool_list
from gpufleet.core.pools.pool import Pool
from gpufleet.engine.inputs import input_of, restore_outputs
from gpufleet.engine.secrets import concealed
from gpufleet.safeguards.pool_list import replace_pool_list

Resources = Sequence[pulumi.Resource]


class Installation:
    """Declares a release's children in its cluster, and remembers them."""

    def __init__(
        self, name: str, parent: Component, plan: ReleasePlan, cluster: ClusterTarget
    ) -> None:
        self.name, self.parent, self.plan, self.cluster = name, parent, plan, cluster
        self.case, self.gate = parent._case, parent._gate
        self.provider = cluster.provider(name, parent)
        self.gates = [gate for group in groups_in(cluster.members) for gate in group.gates]
        self.objects: dict[str, KubernetesObject] = {}
        self.helm_release: HelmRelease | None = None
        self.chart: Mapping[str, Any] = {}
        """The inputs of the Helm release that say where its chart is."""
        self.version = plan.version
        """The version that is installed, which a local chart decides for itself."""
        self.turns: dict[str, Resources] = {}
        """What each pool's NVIDIADriver waits for in an update, by that object's name."""
        self.rollouts: dict[str, Resources] = {}
        """What to depend on for a pool's nodes to run their new driver, by the pool's name."""

    def after(self, resources: Resources, **options: Any) -> pulumi.ResourceOptions:
        return pulumi.ResourceOptions(parent=self.parent, depends_on=list(resources), **options)

    def without_drivers(self, resources: Resources, but: Pool | None = None) -> Resources:
        """Leaves out the NVIDIADrivers, since each may wait days for the pools before it."""
        pools = (pool for pool in self.plan.pools if pool is not but)
        drivers = {self.objects.get(f"NVIDIADriver/{driver_name(pool)}") for pool in pools}
        return [resource for resource in resources if resource not in drivers]

    def input_of(self, values: Mapping[str, Any]) -> Any:
        """Returns an input that is made from the release's values. It is secret if they are."""
        return input_of(values, is_secret=self.plan.is_secret)

    def prepare(self, after: Resources, *, existing_namespace: bool) -> Resources:
        """Declares the namespace, and the objects that the pods in it need."""
        namespace = privileged_namespace(self.plan.namespace)
        namespace = self._with_pool_list(namespace) or namespace
        prepared = self.declare(namespace, after, patch=existing_namespace)
        return [prepared, *(self.declare(item, [prepared]) for item in self.plan.before)]

    def list_pools(self, after: Resources) -> Resources:
        """Only annotates the namespace, for a release that installs nothing."""
        namespace = self._with_pool_list(objects.manifest("v1", "Namespace", self.plan.namespace))
        return [self.declare(namespace, after, patch=True)] if namespace else []

    def _with_pool_list(self, namespace: Manifest) -> Manifest | None:
        """Adds the list of pools that `doctor` reads. Returns None if there is nothing to list."""
        if not (annotation := pool_list(filter(_has_plain_selector, self.plan.pools))):
            return None
        namespace = annotated(namespace, annotation)
        self.gate.add(partial(replace_pool_list, namespace=namespace))
        return namespace

    def declare_from_values(self, manifests: Iterable[Manifest], after: Resources) -> Resources:
        """Declares objects whose content comes from the values. Returns them and `after`."""
        declared = list(after)
        for item in manifests:
            content = {key: self.input_of(item[key]) for key in item.keys() & {"spec", "data"}}
            declared.append(self.declare(item | content, after))
        return declared

    def declare(
        self, manifest: Manifest, after: Resources, *, patch: bool = False
    ) -> KubernetesObject:
        kind, name = manifest["kind"], manifest["metadata"]["name"]
        is_own_namespace = (kind, name) == ("Namespace", self.plan.namespace)
        suffix = "" if is_own_namespace else f"-{name.removeprefix('gpufleet-')}"
        turn = self.turns.get(name, ()) if kind == "NVIDIADriver" else ()
        opts = self.after([*after, *turn], provider=self.provider)
        child = f"{self.name}-{kind.lower()}{suffix}"
        declared = KubernetesObject(child, restore_outputs(manifest), opts, patch=patch)
        self.objects[f"{kind}/{name}"] = declared
        return declared


def _has_plain_selector(pool: Pool) -> bool:
    """Whether no value of the pool's selector comes from encrypted config."""
    return all(isinstance(it, str) for it in concealed([*pool.node_selector.values()]))


class Installer(Protocol):
    """A way to put a release on a cluster: Helm, or OpenShift's OLM."""

    @property
    def default_namespace(self) -> str: ...

    def install(self, installation: Installation, args: Mapping[str, Any]) -> Resources:
        """Declares the release, and returns the resources after which its GPUs should work."""
