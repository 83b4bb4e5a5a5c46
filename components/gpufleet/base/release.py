"""The base class of the components that install a chart."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, Protocol, runtime_checkable

import pulumi
from pulumi_kubernetes.helm.v3 import Release as HelmRelease

from gpufleet.arguments.secrets import RegistrySettings
from gpufleet.arguments.types import Text
from gpufleet.arguments.validation import default
from gpufleet.base.chart_source import ChartSettings
from gpufleet.base.component import Component, flattened, groups_in
from gpufleet.base.errors import refusal
from gpufleet.base.hidden_outputs import restore_outputs
from gpufleet.base.installation import Installation, Installer, Resources
from gpufleet.base.kubernetes_object import KubernetesObject
from gpufleet.base.report import note, report, warn
from gpufleet.cluster.target import ClusterTarget
from gpufleet.core.findings import Refused, errors
from gpufleet.core.kube.labels import GPU_PRESENT, POOL
from gpufleet.core.plan.network import EFA_PLUGIN_IMAGE, network_objects
from gpufleet.core.plan.registry import Registry
from gpufleet.core.plan.release import ReleasePlan
from gpufleet.core.pools.pool import Pool
from gpufleet.updates.guard import Guard
from gpufleet.updates.releases import ReleaseWatch
from gpufleet.updates.vgpu_hosts import unsupported_hosts


class ReleaseSettings(ChartSettings, RegistrySettings, total=False):
    existing_namespace: Annotated[bool, default(False)]
    """Someone else owns the namespace. gpufleet labels it privileged, and nothing more."""
    existing_efa_plugin: Annotated[bool, default(False)]
    """The cluster runs AWS's EFA device plugin already, so install none for pools with `efa`."""
    efa_plugin_image: Annotated[Text | None, default(None)]
    """The EFA device plugin's image. Default: AWS's in us-west-2, or its copy in `registry`."""
    monitoring_agent: Annotated[bool | None, default(None)]
    """Install [EKS's agent](eks.md#node-repair) if there is none. Default: with `node_repair`."""
    waive: Annotated[Sequence[str], default([])]
    """Names of rules to skip."""


@runtime_checkable
class _HasAgent(Protocol):
    """A pool whose cloud has a monitoring agent. A release itself imports no cloud's SDK."""

    def _declare_agent(
        self, release: Guard, pools: Sequence[Component], is_wanted: bool | None
    ) -> None: ...


class ReleaseComponent(Component):
    namespace: str
    """The namespace in which it is installed."""
    values: dict[str, Any]
    """The Helm values, overrides included."""
    release: HelmRelease | None = None
    """The Helm release. None on OpenShift."""
    objects: dict[str, KubernetesObject]
    """The other Kubernetes objects, by `Kind/name`."""
    cuda_checks: dict[str, pulumi.Output[str]]
    """With `cuda_check`, each container pool's result: `passed` or `skipped`."""

    def __init__(
        self,
        token: str,
        name: str,
        plan: ReleasePlan,
        cluster: ClusterTarget,
        opts: pulumi.ResourceOptions | None,
    ) -> None:
        report().releases.append(plan)
        report().pools.extend(plan.pools)
        hosts = unsupported_hosts(plan)  # The checks judge these against what is deployed.
        if errors(it for it in plan.findings if it not in hosts):
            raise Refused(f"{type(self).__name__} {name!r}", plan.findings)
        cluster.claim(
            "the GPUs and the RuntimeClass 'nvidia'",
            "Keep one release for all the cluster's pools. The operator has its own device "
            "plugin, and takes over that RuntimeClass.",
        )
        super().__init__(token, name, opts)
        self._installation = Installation(name, self, plan, cluster)
        self._guard.about = {"release": name}
        for finding in plan.findings:
            # A waiver may be for a pool that is left out, which shows only when the program ends.
            if (finding.key != "waive" and finding not in hosts) or not self._guard.is_active:
                warn(replace(finding, release=name), self)
        self.namespace, self.objects = plan.namespace, self._installation.objects
        self.values = restore_outputs(plan.values)
        self._note_bare_pools(cluster, plan)

    def _install(
        self, installer: Installer, args: Mapping[str, Any], registry: Registry
    ) -> Resources:
        installation, plan = self._installation, self._installation.plan
        installed = installer.install(installation, args)
        self.release = installation.helm_release
        image = args["efa_plugin_image"] or registry.redirect(EFA_PLUGIN_IMAGE)
        efa_image = None if args["existing_efa_plugin"] else image
        network = network_objects(plan.pools, plan.namespace, registry, efa_image)
        declared = [installation.declare(item, installed) for item in network]
        self._watch(args["waive"])
        self._install_agent(args["monitoring_agent"])
        return [*installed, *declared]

    def _install_agent(self, is_wanted: bool | None) -> None:
        pools = self._installation.cluster.components
        if first := next((pool for pool in pools if isinstance(pool, _HasAgent)), None):
            first._declare_agent(self._guard, pools, is_wanted)
        elif is_wanted:
            message = "It needs an EksGpuNodePool or a KarpenterGpuNodePool, to name the cluster."
            subject = f"{type(self).__name__} {self._guard.name!r}"
            raise refusal(subject, "monitoring_agent", message, "Remove monitoring_agent.")

    def _watch(self, waive: Sequence[str]) -> None:
        installation, guard = self._installation, self._guard
        plan, members = installation.plan, flattened(installation.cluster.members)
        guard.waivers += waive
        for component in installation.cluster.components:
            component._waive(waive)
            guard.waits_for.append(component._guard)
        for group in groups_in(installation.cluster.members):
            if isinstance(group, Component):
                group._guard.waivers += waive
                guard.waits_for.append(group._guard)
        retired = (
            pool for group in groups_in(installation.cluster.members) for pool in group.retired
        )
        guard.members = [*members, *retired]
        specs = ((pool.name, plan.own_driver(pool)) for pool in plan.pools)
        drivers = {name: installation.input_of(spec) for name, spec in specs if spec}
        values = installation.input_of(plan.values)
        ReleaseWatch(guard, plan, installation.version, values, drivers)

    def _note_bare_pools(self, cluster: ClusterTarget, plan: ReleasePlan) -> None:
        for pool in flattened(cluster.members):
            if isinstance(pool, Pool):
                # The operator itself sets the label that marks a GPU node.
                known = {*pool.labels, GPU_PRESENT}
                known |= pool.node_selector.keys() - {POOL} if plan.adopts else set()
                needed = sorted(pool.node_labels.keys() - known)
                if labels := " ".join(f"{key}={pool.node_labels[key]}" for key in needed):
                    note(f"The nodes of pool {pool.name!r} must have the labels: {labels}", self)
