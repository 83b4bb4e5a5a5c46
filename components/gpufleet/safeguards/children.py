"""Judges each child that Pulumi is about to replace or delete, by what that child holds.

This needs no knowledge of the cause, so it also catches `--replace`, a transform or a new provider.
"""

from collections.abc import Iterator

import pulumi

from gpufleet.cluster.client import path_of
from gpufleet.core import kinds
from gpufleet.core.deployed.state import CLUSTER_POLICY, HELM_RELEASE, NVIDIA_DRIVER, Resource
from gpufleet.core.kube.objects import name_of
from gpufleet.core.plan.impact import Effect, Impact
from gpufleet.core.plan.release_impact import reinstall_impact
from gpufleet.core.rules.base import error_rule
from gpufleet.core.values import Unknown, is_in
from gpufleet.engine.checks import Results, resolved
from gpufleet.engine.run import Case, Declared
from gpufleet.safeguards.helm import history
from gpufleet.safeguards.identity import standing_of

OBJECT_REPLACED = error_rule("object-replaced", on=kinds.WITH_OBJECTS, pools=True)(
    "Pulumi would replace a Kubernetes object that holds GPU work. The new object has the old "
    "one's name, so deleting the old one deletes both. If the old one is retained, it is in the "
    "new one's way.",
    "Undo what causes the replacement, such as `--replace` or another provider.",
)

# These tables go by the last part of a child's type. Replacing a child that is in neither may evict
# GPU pods. A deletion counts only if the child holds the nodes or the operator.
HOLD_THE_NODES = """
    NodeGroup LaunchTemplate Role NodePool EC2NodeClass KubernetesClusterNodePool IbmWorkerPool
    InputManifest
"""
HOLD_NO_WORK = """
    kubernetes Addon ClaudieKubeconfig ClusterQueue Cohort ConfigMap CudaCheck DaemonSet
    KubeVirtPatch KubevirtGate LocalQueue Lock MigrationDriverStep MigrationGate MigrationWorkStep
    NamespacePatch OpenShiftPreflight NodeOverlay PlacementGroup PodIdentityAssociation
    PrometheusRule ResourceClaimTemplate ResourceFlavor ResourceQuota RolePolicy Schematic Secret
    SecurityGroup Tag
"""
_HOLD_THE_OPERATOR = (HELM_RELEASE, CLUSTER_POLICY)
_KEEP_THEIR_NAME = """
    Namespace InputManifest NodePool EC2NodeClass ClusterPolicy Cohort ClusterQueue ResourceFlavor
"""


async def check_children(case: Case) -> Results:
    if not case.old or case.run.errors:
        return  # After an error, a child may be held back for ever.
    if case.cluster and ((it := await standing_of(case)).is_replaced or it.is_elsewhere):
        return
    declared = {(it.type, it.name.removeprefix(case.name)): it for it in case.children}
    for old in case.old.children:
        child = declared.get((old.type, old.name.removeprefix(case.old.name)))
        is_idle = is_in(_short(old), HOLD_NO_WORK)
        keeps_its_name = old.is_whole_object and is_in(_short(old), _KEEP_THEIR_NAME)
        if is_idle and not keeps_its_name:
            continue
        if not child:
            # The release's own check knows whether the pool of an NVIDIADriver is empty or gone.
            is_needed = is_in(_short(old), HOLD_THE_NODES) or old.type in _HOLD_THE_OPERATOR
            # A plan does not say which of two components of one name has which child.
            is_ours = sum(old in it.children for it in case.state.components) == 1
            if is_needed and is_ours and not case.old.retains_release:
                yield _impacts(case, old, f"Pulumi deletes `{old.name}`")
        elif await _is_replaced(case, child, old):
            if not is_idle:
                yield _impacts(case, old, f"Pulumi replaces `{child.name}`")
            if keeps_its_name:
                what = f"{_short(old)} {name_of(old.outputs)}"
                message = f"Pulumi would replace the {what}, which GPU work depends on."
                if path_of(old.outputs) == path_of(child.props):
                    yield OBJECT_REPLACED.finding("opts", message)


async def _is_replaced(case: Case, child: Declared, old: Resource) -> bool:
    """Whether a preview shows that Pulumi would replace the child, by giving it no ID."""
    id_ = getattr(child.resource, "id", None)  # A component has none.
    if id_ is None or not (case.is_live and pulumi.runtime.is_dry_run()) or await id_.is_known():
        return False
    # With --refresh, Pulumi also creates what someone has deleted, and that loses nothing.
    if case.cluster and old.type == HELM_RELEASE:
        return await history(case, old.outputs["name"], old.outputs["namespace"]) != []
    if case.cluster and old.is_whole_object:
        return await case.cluster.has(path_of(old.outputs)) is not False
    # A cloud's provider also shows a replacement for an input that is merely not known yet. That
    # input is a setting or a sibling's output, and each of those is judged by itself.
    return not any(isinstance(it, Unknown) for it in (await resolved(dict(child.props))).values())


def _impacts(case: Case, child: Resource, cause: str) -> Iterator[Impact]:
    drivers = case.old.drivers if case.old else {}
    # A setting has explained this already, and knows whether only a preview suspects it.
    explained = {it.pool for it in case.impacts if it.effect is Effect.REPLACES_POOL}
    for pool in (it for it in case.pools if it.name not in explained):
        if is_in(_short(child), HOLD_THE_NODES):
            yield Impact(pool.name, Effect.REPLACES_POOL, cause)
        elif child.type in _HOLD_THE_OPERATOR:
            yield reinstall_impact(pool, cause)
        elif child.type != NVIDIA_DRIVER:
            if not _has_new_name(case, child):
                yield Impact(pool.name, Effect.EVICTS_GPU_PODS, cause, is_certain=False)
        elif drivers.get(pool.name) is child:
            yield Impact(pool.name, Effect.EVICTS_GPU_PODS, f"{cause}, which is its driver")


def _has_new_name(case: Case, child: Resource) -> bool:
    """Whether the program moves this object, as a new `namespace` does. Other checks judge that."""
    paths = {path_of(it.props) for it in case.children if "kind" in it.props}
    return child.is_whole_object and path_of(child.outputs) not in paths


def _short(child: Resource) -> str:
    return child.type.rpartition(":")[2]
