"""Installs a checked ReleasePlan: its namespace, its chart, the objects around it and its proof."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, NamedTuple

import pulumi
from pulumi_kubernetes.helm.v3 import Release as HelmRelease

from gpufleet.arguments.secrets import RegistrySettings
from gpufleet.arguments.validation import default, strict_keys
from gpufleet.base.component import Component, flattened, groups_in
from gpufleet.base.kubernetes_object import KubernetesObject
from gpufleet.base.report import note, report, warn
from gpufleet.cluster.target import ClusterTarget
from gpufleet.core.findings import Refused, errors
from gpufleet.core.kube.labels import GPU_PRESENT
from gpufleet.core.kube.objects import Manifest, privileged_namespace
from gpufleet.core.plan.registry import Registry
from gpufleet.core.plan.release import ReleasePlan
from gpufleet.core.pools.pool import Pool
from gpufleet.core.values import Opaque, map_leaves
from gpufleet.cuda_check.job import pod_spec
from gpufleet.cuda_check.run import CudaCheckRun
from gpufleet.cuda_check.settings import CudaCheckSettings

Resources = Sequence[pulumi.Resource]

_TIMEOUT_SECONDS = 15 * 60


@strict_keys
class ReleaseSettings(RegistrySettings, CudaCheckSettings, total=False):
    existing_namespace: Annotated[bool, default(False)]
    """Someone else owns the namespace: label it privileged, but neither create nor delete it."""
    chart: Annotated[str | None, default(None, min_length=1)]
    """A mirror's URL, an `oci://` reference or a local path. Default: NVIDIA's repository."""


class Chart(NamedTuple):
    version: str
    repository: str
    variable: str
    """The environment variable that replaces the repository when `chart` is not given."""


class _Hidden(Opaque):
    def __init__(self, output: pulumi.Output[Any]) -> None:
        self.output = output


def hide_outputs(values: Mapping[str, Any]) -> Any:
    """The values as the core can take them."""
    return map_leaves(values, lambda v: _Hidden(v) if isinstance(v, pulumi.Output) else v)


def _restore_outputs(values: Mapping[str, Any]) -> Any:
    return map_leaves(values, lambda v: v.output if isinstance(v, _Hidden) else v)


class ReleaseComponent(Component):
    namespace: str
    """Where it is installed."""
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
        namespace: str,
        opts: pulumi.ResourceOptions | None,
    ) -> None:
        report().releases.append(plan)
        report().pools.extend(plan.pools)
        if errors(plan.findings):
            raise Refused(f"{type(self).__name__} {name!r}", plan.findings)
        cluster.claim(
            "the GPUs and the RuntimeClass 'nvidia'",
            "Keep one release for all the cluster's pools. The operator has its own device "
            "plugin, and takes over that RuntimeClass.",
        )
        super().__init__(token, name, opts)
        self._cluster, self._provider = cluster, cluster.provider(name, self)
        for finding in plan.findings:
            warn(finding, self)
        self._plan = plan
        self._gates = [gate for group in groups_in(cluster.members) for gate in group.gates]
        self.namespace = namespace
        self.values = _restore_outputs(plan.values)
        self.objects, self.cuda_checks = {}, {}
        self._note_bare_pools()

    def _prepare(self, after: Resources, *, existing_namespace: bool) -> Resources:
        """Declares the namespace, and what the pods in it need."""
        namespace = privileged_namespace(self.namespace)
        prepared = self._declare(namespace, after, patch=existing_namespace)
        return [prepared, *(self._declare(item, [prepared]) for item in self._plan.before)]

    def _install_chart(self, chart: Chart, settings: ReleaseSettings) -> Resources:
        before = self._prepare(self._gates, existing_namespace=settings["existing_namespace"])
        source = settings["chart"] or os.environ.get(chart.variable) or chart.repository
        is_repository = source.startswith(("https://", "http://")) and not source.endswith(".tgz")
        self.release = HelmRelease(
            f"{self._name}-release",
            name=self._plan.chart,
            namespace=self.namespace,
            chart=self._plan.chart if is_repository else source,
            repository_opts={"repo": source} if is_repository else None,
            version=chart.version,
            values=pulumi.Output.secret(self.values) if self._plan.is_secret else self.values,
            timeout=_TIMEOUT_SECONDS,
            # On upgrade a hook updates the CRDs, after Helm would have validated against them.
            disable_openapi_validation=True,
            opts=self._child(
                provider=self._provider, depends_on=list(before), delete_before_replace=True
            ),
        )
        return self._declare_from_values(self._plan.after, [self.release])

    def _declare_from_values(self, manifests: Iterable[Manifest], after: Resources) -> Resources:
        """Returns them with `after`. They are as secret as the values."""
        declared = list(after)
        for item in manifests:
            if self._plan.is_secret:
                content = item.keys() & {"spec", "data"}
                item = item | {k: pulumi.Output.secret(_restore_outputs(item[k])) for k in content}
            declared.append(self._declare(item, after))
        return declared

    def _declare(
        self, manifest: Manifest, after: Resources, *, patch: bool = False
    ) -> KubernetesObject:
        kind, name = manifest["kind"], manifest["metadata"]["name"]
        is_own_namespace = (kind, name) == ("Namespace", self.namespace)
        suffix = "" if is_own_namespace else f"-{name.removeprefix('gpufleet-')}"
        self.objects[f"{kind}/{name}"] = declared = KubernetesObject(
            f"{self._name}-{kind.lower()}{suffix}",
            _restore_outputs(manifest),
            self._child(provider=self._provider, depends_on=list(after)),
            patch=patch,
        )
        return declared

    def _check_cuda(
        self,
        args: CudaCheckSettings,
        registry: Registry,
        after: Resources,
        runtime_class: str | None = None,
    ) -> None:
        if not args["cuda_check"]:
            return
        self._cluster.require_readable("cuda_check runs a Job and reads its result")
        groups = groups_in(self._cluster.members)
        after = [*after, *(step for group in groups for step in group.steps)]
        for member in flattened(self._cluster.members):
            component = None if isinstance(member, Pool) else member
            pool = member if isinstance(member, Pool) else member.pool
            if not pool.runs_containers or any(pool.name in group.resting for group in groups):
                continue
            props = {
                "pool": pool.name,
                "namespace": self.namespace,
                "pod": pod_spec(pool, args["cuda_check_image"], registry, runtime_class),
                "minutes": args["cuda_check_minutes"],
                "needs_node": args["cuda_check_wake"] or bool(component and component.min_nodes),
                "driver": _restore_outputs(self._plan.driver_of(pool)),
                "node_image": component.node_image if component else pool.os,
                "resource": pool.resource_name,
                "image": args["cuda_check_image"],
                "result": None,
            }
            if self._plan.is_secret:
                props["driver"] = pulumi.Output.secret(props["driver"])
            opts = self._child(depends_on=[*after, *filter(None, [component])])
            run = CudaCheckRun(f"{self._name}-cuda-{pool.name}", self._cluster, props, opts)
            self.cuda_checks[pool.name] = run.result

    def _note_bare_pools(self) -> None:
        for pool in flattened(self._cluster.members):
            if isinstance(pool, Pool):
                # The operator sets the one that marks a GPU node.
                known = {*pool.labels, GPU_PRESENT}
                needed = sorted(pool.node_labels.keys() - known)
                if labels := " ".join(f"{key}={pool.node_labels[key]}" for key in needed):
                    note(f"The nodes of pool {pool.name!r} must have the labels: {labels}", self)
