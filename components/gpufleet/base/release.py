"""The base class of the components that install a chart."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Annotated, Any

import pulumi
from pulumi_kubernetes.helm.v3 import Release as HelmRelease

from gpufleet.arguments.secrets import RegistrySettings
from gpufleet.arguments.types import Text
from gpufleet.arguments.validation import default
from gpufleet.base.chart_source import ChartSettings
from gpufleet.base.component import Component, PoolGroup, flattened, groups_in
from gpufleet.base.installation import Installation, Installer, Resources
from gpufleet.base.kubernetes_object import KubernetesObject
from gpufleet.base.label_notes import note_labels
from gpufleet.base.target import ClusterTarget
from gpufleet.core import kinds
from gpufleet.core.deployed.records import GENERATIONS
from gpufleet.core.findings import Refused, errors
from gpufleet.core.plan.network import EFA_PLUGIN_IMAGE, network_objects
from gpufleet.core.plan.registry import Registry
from gpufleet.core.plan.release import ReleasePlan
from gpufleet.core.pools.pool import Pool
from gpufleet.core.rules.waivers import mistakes_in_waivers, unknown_pools
from gpufleet.engine.checks import Stage
from gpufleet.engine.errors import refusal
from gpufleet.engine.inputs import restore_outputs
from gpufleet.engine.run import Case, Run
from gpufleet.safeguards.descriptions import check_descriptions
from gpufleet.safeguards.left_out import check_left_out, check_left_out_early
from gpufleet.safeguards.releases import check_dropped_pools, check_release

_HOLD_A_DRIVER = ("NVIDIADriver/", "ClusterPolicy/")


class ReleaseSettings(ChartSettings, RegistrySettings, total=False):
    existing_namespace: Annotated[bool, default(False)]
    """Someone else owns the namespace. gpufleet only labels and annotates it."""
    existing_efa_plugin: Annotated[bool, default(False)]
    """The cluster runs AWS's EFA device plugin already, so install none for pools with `efa`."""
    efa_plugin_image: Annotated[Text | None, default(None)]
    """The EFA device plugin's image. Default: AWS's in us-west-2, or its copy in `registry`."""
    monitoring_agent: Annotated[bool | None, default(None)]
    """Install [EKS's agent](eks.md#node-repair) if there is none. Default: with `node_repair`."""
    waive: Annotated[Sequence[str], default([])]
    """Names of rules to skip."""
    accept: Annotated[Sequence[str], default([])]
    """Tokens that [accept an edit](changing-a-fleet.md#accepting-an-edit) of its pools, once."""
    wait_minutes: Annotated[float | None, default(None, gt=0)]
    """How long `up` [waits](changing-a-fleet.md#waiting-for-gpus) for progress. Default: 20."""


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
        args: ReleaseSettings,
    ) -> None:
        run, serves, waive = Run.current(), _cases_behind(cluster.members), args["waive"]
        run.releases.append(plan)
        run.pools.extend(plan.pools)
        kind = token.removeprefix(kinds.TOKEN_START)
        # A misspelt waiver is reported together with the error that it was meant for.
        mistakes = mistakes_in_waivers(waive, [kind, *(case.kind for case in serves)])
        if errors(found := [*plan.findings, *mistakes]):
            idle = (it.lowered() for it in unknown_pools(waive, [it.name for it in plan.pools]))
            raise Refused(f"{kind} {name!r}", [*found, *idle])
        cluster.claim(
            "the GPUs and the RuntimeClass 'nvidia'",
            "Keep one release for all the cluster's pools. The operator has its own device "
            "plugin, and takes over that RuntimeClass.",
        )
        facts = {"waive": waive, "about": {"release": name}, "pools": plan.pools, "serves": serves}
        super().__init__(token, name, opts, accept=args["accept"], **facts)
        self._installation = Installation(name, self, plan, cluster)
        self._gate.report(plan.findings)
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
        operator = installation.without_drivers(installed)
        declared = [installation.declare(item, operator) for item in network]
        self._watch()
        pools, is_wanted = installation.cluster.components, args["monitoring_agent"]
        if pools and pools[0]._declare_agent:
            pools[0]._declare_agent(self, pools, is_wanted)
        elif is_wanted:
            message = "It needs an EksGpuNodePool or a KarpenterGpuNodePool, to name the cluster."
            subject = f"{self._case.kind} {self._case.name!r}"
            raise refusal(subject, "monitoring_agent", message, "Remove monitoring_agent.")
        return [*installed, *declared]

    def _watch(self) -> None:
        """Records what the release installs, and has it compared with what is deployed."""
        installation, plan = self._installation, self._installation.plan
        specs = ((pool.name, plan.own_driver(pool)) for pool in plan.pools)
        self._case.record |= {
            "chart": plan.chart,
            "version": installation.version,
            "namespace": plan.namespace,
            "name": plan.name,
            "values": installation.input_of(plan.values),
            "drivers": {name: installation.input_of(spec) for name, spec in specs if spec},
            "existing_drivers": plan.existing_drivers,
            "pools": {pool.name: {"description": pool.description} for pool in plan.pools},
        }
        if self._case.is_live:
            objects = (it for key, it in self.objects.items() if key.startswith(_HOLD_A_DRIVER))
            self._case.record[GENERATIONS] = pulumi.Output.all(
                *(it.metadata for it in objects)
            ).apply(lambda found: {it["name"]: it.get("generation") for it in found if it})
        groups = groups_in(installation.cluster.members)
        drained = [name for group in groups for name in group.drained]
        known: Any = {"plan": plan, "retired": [pool for group in groups for pool in group.retired]}
        self._gate.add(check_release, partial(check_dropped_pools, drained=drained))
        self._gate.add(partial(check_descriptions, plan=plan))
        self._gate.add(partial(check_left_out_early, **known))
        self._gate.add(partial(check_left_out, **known), stage=Stage.END)

    def _note_bare_pools(self, cluster: ClusterTarget, plan: ReleasePlan) -> None:
        if described := [it for it in flattened(cluster.members) if isinstance(it, Pool)]:
            self._gate.add(partial(note_labels, plan=plan, pools=described))


def _cases_behind(members: Sequence[object]) -> list[Case]:
    """Returns the cases of a release's pools, and of the components that make or move them."""
    groups = [it for it in members if isinstance(it, PoolGroup)]
    components = (*members, *(pool for group in groups for pool in group.pools))
    cases = [it._case for it in components if isinstance(it, Component)]
    clusters = [it.parent for it in cases if it.kind == kinds.CLAUDIE_POOL and it.parent]
    return [*dict.fromkeys([*cases, *clusters])]
