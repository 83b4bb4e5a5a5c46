"""Installs a checked Release: its namespace, its chart and the objects around it."""

import os
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

import pulumi
from pulumi_kubernetes.helm.v3 import Release as HelmRelease

from gpufleet.core.findings import Refused, errors
from gpufleet.core.labels import GPU_PRESENT
from gpufleet.core.objects import Manifest, privileged_namespace
from gpufleet.core.pool import Pool
from gpufleet.core.release import Release
from gpufleet.core.values import Opaque, map_leaves
from gpufleet.parts.arguments import default, strict_keys
from gpufleet.parts.cluster import Cluster
from gpufleet.parts.component import Component, Members
from gpufleet.parts.kubernetes_object import KubernetesObject
from gpufleet.parts.report import note, report, warn
from gpufleet.parts.secret_settings import RegistrySettings

_TIMEOUT_SECONDS = 15 * 60


@strict_keys
class ReleaseSettings(RegistrySettings, total=False):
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
    release: HelmRelease
    """The Helm release."""
    objects: dict[str, KubernetesObject]
    """The other Kubernetes objects, by `Kind/name`."""

    def __init__(
        self,
        token: str,
        name: str,
        plan: Release,
        cluster: Cluster,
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
        self._provider = cluster.provider(name, self)
        for finding in plan.findings:
            warn(finding, self)
        self._plan = plan
        self.values = _restore_outputs(plan.values)
        self.objects = {}

    def _install(
        self,
        chart: Chart,
        namespace: str,
        settings: ReleaseSettings,
    ) -> None:
        self.namespace = namespace
        secret = self._plan.is_secret
        prepared = self._declare(
            privileged_namespace(namespace), [], patch=settings["existing_namespace"]
        )
        before = [prepared, *(self._declare(item, [prepared]) for item in self._plan.before)]
        source = settings["chart"] or os.environ.get(chart.variable) or chart.repository
        is_repository = source.startswith(("https://", "http://")) and not source.endswith(".tgz")
        self.release = HelmRelease(
            f"{self._name}-release",
            name=self._plan.chart,
            namespace=namespace,
            chart=self._plan.chart if is_repository else source,
            repository_opts={"repo": source} if is_repository else None,
            version=chart.version,
            values=pulumi.Output.secret(self.values) if secret else self.values,
            timeout=_TIMEOUT_SECONDS,
            # On upgrade a hook updates the CRDs, after Helm would have validated against them.
            disable_openapi_validation=True,
            opts=self._child(
                provider=self._provider, depends_on=before, delete_before_replace=True
            ),
        )
        for item in self._plan.after:
            spec = _restore_outputs(item["spec"])
            self._declare(
                {**item, "spec": pulumi.Output.secret(spec)} if secret else item, [self.release]
            )

    def _note_bare_pools(self, members: Members) -> None:
        for pool in members:
            if isinstance(pool, Pool):
                # The operator sets the one that marks a GPU node.
                needed = sorted(pool.node_labels.keys() - pool.labels.keys() - {GPU_PRESENT})
                if labels := " ".join(f"{key}={pool.node_labels[key]}" for key in needed):
                    note(f"The nodes of pool {pool.name!r} must have the labels: {labels}", self)

    def _declare(
        self, manifest: Manifest, after: list[Any], *, patch: bool = False
    ) -> KubernetesObject:
        kind, name = manifest["kind"], manifest["metadata"]["name"]
        suffix = "" if kind == "Namespace" else f"-{name.removeprefix('gpufleet-')}"
        self.objects[f"{kind}/{name}"] = declared = KubernetesObject(
            f"{self._name}-{kind.lower()}{suffix}",
            _restore_outputs(manifest),
            self._child(provider=self._provider, depends_on=after),
            patch=patch,
        )
        return declared
