"""A Kubernetes cluster with GPU pools, built by Claudie."""

from collections.abc import Mapping
from typing import Any, Unpack

import pulumi

from gpufleet.arguments.pools import Pool
from gpufleet.arguments.secrets import secret
from gpufleet.base.component import Component, PoolComponent, PoolGroup, printable_name
from gpufleet.base.kubernetes_object import KubernetesObject
from gpufleet.base.target import STABLE_NAME, ClusterTarget
from gpufleet.claudie import checks, node_pools
from gpufleet.claudie.impact import cluster_checks, keeping_machine_specs
from gpufleet.claudie.settings import ClaudieGpuClusterArgs, ClaudieProvider, Templates
from gpufleet.claudie.wait import KubeconfigWait
from gpufleet.core import kinds
from gpufleet.core.findings import Problems
from gpufleet.core.kube.objects import Manifest, annotated, manifest
from gpufleet.core.pools.supply import capacity_type
from gpufleet.core.rules.base import warning_rule
from gpufleet.core.rules.waivers import unknown_pools
from gpufleet.core.values import merge
from gpufleet.engine.errors import without_traceback
from gpufleet.safeguards.objects import FORCE

AUTOSCALER_IS_PAID = warning_rule("autoscaler-is-paid", on=[kinds.CLAUDIE], pools=True)(
    "From Claudie 0.15 the autoscaler is a paid option. Without it a pool stays at its minimum.",
    "Waive this rule if you have the autoscaler. If not, give the pool a count.",
)

_TOKEN = "gpufleet:index:ClaudieGpuCluster"
_API_VERSION = "claudie.io/v1beta1"


class ClaudiePoolOfCluster(PoolComponent):
    """One GPU pool of a ClaudieGpuCluster. The cluster's manifest creates it."""

    def __init__(
        self, pool: Pool, cluster: "ClaudieGpuCluster", identifier: str, entry: dict[str, Any]
    ) -> None:
        opts = pulumi.ResourceOptions(parent=cluster)
        token, name = kinds.TOKEN_START + kinds.CLAUDIE_POOL, f"{cluster.name}-{pool.name}"
        super().__init__(token, pool, opts, name, supply=capacity_type(is_spot=entry.get("spot")))
        self.cluster = {STABLE_NAME: identifier}
        self.kubeconfig = cluster.kubeconfig
        self.node_image, self.kubernetes_version = entry["image"], cluster._version
        self._case.cluster_name = printable_name(cluster.name)
        self._export(after=[cluster.input_manifest])


@pulumi.type_token(_TOKEN)
class ClaudieGpuCluster(Component, PoolGroup):
    """Has Claudie build a cluster, and waits for it. `kubeconfig` and `context` name the
    management cluster, where Claudie runs."""

    name: str
    """The new cluster's name."""
    pools: list[PoolComponent]
    """The GPU pools, to give to GpuOperatorRelease. In Python it takes the cluster itself too."""
    kubeconfig: pulumi.Output[str]
    """The new cluster's kubeconfig, as a secret."""
    input_manifest: KubernetesObject
    """The InputManifest that tells Claudie what to build."""

    @without_traceback()
    def __init__(
        self,
        name: str,
        opts: pulumi.ResourceOptions | None = None,
        **args: Unpack[ClaudieGpuClusterArgs],
    ) -> None:
        self._args = args = self._validated(_TOKEN, name, ClaudieGpuClusterArgs, args)
        self._line = checks.check_cluster(name, args, self._problems)
        entries, pools = _node_pools(args, self._problems)
        self._problems.refuse_if_any()
        management = ClusterTarget(self._problems.subject, [], args, opts)
        management.require_readable("The new cluster's kubeconfig is read from Claudie's Secret")
        super().__init__(_TOKEN, name, opts, waive=args["waive"], pools=pools)

        self.name = name
        self._provider = management.provider(name, self)
        self._case.cluster_name = printable_name(name)
        self._version = "v" + args["kubernetes_version"].removeprefix("v")
        self.input_manifest = self._declare_manifest(entries)
        self._gate.add(*cluster_checks(args["namespace"], self._version, pools))
        autoscaled = (
            AUTOSCALER_IS_PAID.finding(
                f"pools.{e['name']}.max_size",
                "Autoscaling is a paid option of Claudie. Without it, "
                f"pool {e['name']!r} stays at {e['autoscaler']['min']} nodes.",
                pool=e["name"],
            )
            for e in entries
            if "autoscaler" in e
        )
        idle = unknown_pools(args["waive"], [e["name"] for e in entries], may_be_gone=True)
        self._gate.report([*idle, *autoscaled])
        wait = KubeconfigWait(
            f"{name}-kubeconfig",
            {
                "management_kubeconfig": management.kubeconfig,
                "context": management.context,
                "cluster": {
                    "name": name,
                    "namespace": args["namespace"],
                    "claudie_namespace": args["claudie_namespace"],
                },
                "minutes": args["wait_minutes"],
            },
            self._child(depends_on=[self.input_manifest]),
        )
        self.kubeconfig = pulumi.Output.secret(wait.kubeconfig)
        identifier = f"claudie/{args['namespace']}/{name}"
        by_name = {entry["name"]: entry for entry in entries}
        self.pools = [
            ClaudiePoolOfCluster(pool, self, identifier, by_name[pool.name]) for pool in pools
        ]
        self._export("kubeconfig", after=[self.input_manifest])

    def _declare(self, suffix: str, item: Manifest, **options: Any) -> KubernetesObject:
        opts = self._child(provider=self._provider, **options)
        return KubernetesObject(f"{self.name}-{suffix}", item, opts)

    def _declare_manifest(self, entries: list[dict[str, Any]]) -> KubernetesObject:
        args = self._args
        cluster = {
            "name": self.name,
            "version": self._version,
            "network": args["network"],
            "pools": {
                "control": [*args["control_pools"]],
                "compute": [*args["cpu_pools"], *args["pools"]],
            },
        }
        pools: Any = keeping_machine_specs(self._case, entries)
        spec = {
            "providers": [self._declare_provider(*item) for item in args["providers"].items()],
            "nodePools": {"dynamic": pulumi.Output.from_input(pools)},
            "kubernetes": {"clusters": [cluster]},
        }
        item = manifest(_API_VERSION, "InputManifest", self.name, args["namespace"], spec=spec)
        part_of = {"metadata": {"labels": {"app.kubernetes.io/part-of": "claudie"}}}
        # To add its finalizer Claudie writes the whole object back, and then owns its lists.
        item = annotated(item, {FORCE: "true"})
        # Deleting it waits for Claudie to take the machines down.
        timeouts = pulumi.CustomTimeouts(delete=f"{max(args['wait_minutes'], 60):g}m")
        return self._declare("manifest", merge(item, part_of), custom_timeouts=timeouts)

    def _declare_provider(self, name: str, provider: ClaudieProvider) -> dict[str, Any]:
        """Declares a provider's Secret and templates, and returns its entry in the manifest."""
        object_name, namespace = f"{self.name}-{name}", self._args["namespace"]

        def reference_to(created: KubernetesObject) -> dict[str, Any]:
            # Unknown until it exists, so a preview does not show the webhook a dangling name.
            return {"name": created.id.apply(lambda _: object_name), "namespace": namespace}

        entry: dict[str, Any] = {
            "name": name,
            "providerType": provider["type"],
            "secretRef": provider["secret"],
        }
        if provider["credentials"] is not None:
            login = secret(object_name, namespace, provider["credentials"])
            entry["secretRef"] = reference_to(self._declare(f"credentials-{name}", login))
        if (templates := provider["templates"]) and self._line == "0.15":
            entry["templates"] = templates
        elif templates:
            spec = _git_reference(templates)
            item = manifest(_API_VERSION, "TemplateGitReference", object_name, namespace, spec=spec)
            entry["templatesRef"] = reference_to(self._declare(f"templates-{name}", item))
        return entry


def _git_reference(templates: Templates) -> Mapping[str, Any]:
    """Returns a TemplateGitReference's spec. Claudie 0.16 wants five folders, side by side."""
    terraformer = templates["path"].rstrip("/").rpartition("/")[0]
    root = terraformer[: terraformer.rfind("/") + 1]
    beside = {
        "playbooks": "playbooks",
        "configLb": "config-lb",
        "configK8s": "config-k8s",
        "manifestsK8s": "manifests-k8s",
    }
    return {
        "endpoint": {"protocol": "https", "url": templates["repository"].removeprefix("https://")},
        "commit": templates["tag"],
        "paths": {
            "terraformer": terraformer,
            **{key: root + folder for key, folder in beside.items()},
        },
    }


def _node_pools(
    args: ClaudieGpuClusterArgs, problems: Problems
) -> tuple[list[dict[str, Any]], list[Pool]]:
    entries, pools = [], []
    plain_pools = {"control_pools": args["control_pools"], "cpu_pools": args["cpu_pools"]}
    for section, plain in plain_pools.items():
        for name, settings in plain.items():
            with problems.within(f"{section}.{name}", name) as own:
                entries.append(node_pools.entry(name, settings, args["providers"], own))
                if settings["spot"] and section == "control_pools":
                    message = "Losing a control-plane machine can corrupt etcd."
                    own.add("spot", message, "Remove spot.")
    for name, gpu_settings in args["pools"].items():
        with problems.within(f"pools.{name}", name) as own:
            entry, pool = node_pools.gpu_entry(name, gpu_settings, args["providers"], own)
            entries.append(entry)
            pools.append(pool)
    return entries, pools
