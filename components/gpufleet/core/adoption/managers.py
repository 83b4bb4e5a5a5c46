"""The controllers that keep a Helm release as they want it, and how to make each one let go."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gpufleet.core import kinds
from gpufleet.core.adoption.running import POLICY_CRDS, RunningRelease
from gpufleet.core.chart.lines import CHART_NAME
from gpufleet.core.findings import Finding, errors
from gpufleet.core.kube.commands import HELM_ON_CLUSTER, ON_CLUSTER
from gpufleet.core.kube.objects import Object, annotations_of, labels_of, name_of, namespace_of
from gpufleet.core.rules.base import error_rule
from gpufleet.core.values import lookup, mappings_in

NOTHING_TO_ADOPT = error_rule("nothing-to-adopt", on=[kinds.OPERATOR])(
    "`adopt` is set, but gpufleet finds no Helm release of the operator in the cluster.",
    "Check that this is the right cluster. To install the operator afresh, remove adopt.",
)
MANAGED_ELSEWHERE = error_rule("managed-elsewhere", on=[kinds.OPERATOR])(
    "Flux, Argo CD, Fleet, the Helm controller of k3s and RKE2, Terraform or another Pulumi stack "
    "may still manage the operator. It would undo gpufleet's changes, and uninstall it "
    "when it is told to let go. It is only a warning for a suspended HelmRelease, and for marks "
    "whose owner seems to be gone.",
    "Take the steps that the finding gives. They leave the operator running.",
)

_RECORD_IT = (
    "have Helm record the objects, with the chart's version and the values that they were made "
    "from: helm install NAME nvidia/gpu-operator --namespace NAMESPACE --version VERSION "
    f"--values values.yaml --take-ownership {HELM_ON_CLUSTER} "
    "(with Helm 4, add --server-side=false)"
)
_FLUX = "helm.toolkit.fluxcd.io"
_ARGO_MARKS = ("argocd.argoproj.io/tracking-id", "argocd.argoproj.io/instance")
_OTHER_TOOLS = {"pulumi": "a Pulumi stack", "terraform": "Terraform"}


@dataclass(frozen=True)
class Operator:
    """What a cluster has of an operator."""

    objects: Sequence[Object]
    """Its ClusterPolicy or GPUCluster and its Deployment, if they exist. Each has its `kind`."""
    name: str | None = None
    namespace: str | None = None
    """The name and the namespace of the Helm release that those objects belong to."""
    release: RunningRelease | None = None
    claims: Mapping[str, Sequence[Object]] = field(default_factory=dict)
    """By a manager's name, all its objects here. One whose kind is not served is left out."""

    def marks(self, prefixes: tuple[str, ...]) -> dict[str, str]:
        pairs = ({**labels_of(it), **annotations_of(it)} for it in self.objects)
        return {key: value for it in pairs for key, value in it.items() if key.startswith(prefixes)}


class Manager(NamedTuple):
    name: str
    marks: tuple[str, ...]
    """The start of the labels and annotations that it puts on a release's objects."""
    steps: str
    group: str | None = None
    kind: str | None = None
    """The kind of object by which it is told to manage a release, if that is in this cluster."""
    is_claim: Callable[[Object, Operator], bool] = lambda *_: False


def _is_fluxs(item: Object, operator: Operator) -> bool:
    marks, target = operator.marks((_FLUX,)), lookup(item, "spec.targetNamespace")
    marked = marks.get(f"{_FLUX}/name"), marks.get(f"{_FLUX}/namespace")
    if marked == (name_of(item), namespace_of(item)):
        return True
    name = lookup(item, "spec.releaseName") or "-".join(filter(None, [target, name_of(item)]))
    is_here = not lookup(item, "spec.kubeConfig")
    return is_here and (name, target or namespace_of(item)) == (operator.name, operator.namespace)


def _is_argos(item: Object, operator: Operator) -> bool:
    named = {value.partition(":")[0] for value in operator.marks(_ARGO_MARKS).values()}
    if named & {name_of(item), f"{namespace_of(item)}_{name_of(item)}"}:
        return True
    # Before version 3 its mark is a label that every chart sets, so the Application must tell.
    destination = lookup(item, "spec.destination") or {}
    server = str(destination.get("server"))
    is_here = "in-cluster" in destination.values() or ".default.svc" in server
    sources = mappings_in(lookup(item, "spec.sources") or [lookup(item, "spec.source")])
    resources = mappings_in(lookup(item, "status.resources"))
    kinds = {(it.get("group"), it.get("kind")) for it in resources}
    has_chart = any(source.get("chart") == CHART_NAME for source in sources)
    return is_here and (has_chart or ("nvidia.com", "ClusterPolicy") in kinds)


def _is_helm_controllers(item: Object, operator: Operator) -> bool:
    target = lookup(item, "spec.targetNamespace") or namespace_of(item)
    is_managed = "helmcharts.helm.cattle.io/unmanaged" not in annotations_of(item)
    return is_managed and (name_of(item), target) == (operator.name, operator.namespace)


_FLEET = Manager(
    "Fleet",
    ("objectset.rio.cattle.io/", "fleet.cattle.io/"),
    f"Save the output of helm get values NAME --namespace NAMESPACE {HELM_ON_CLUSTER}, and set "
    "keepResources: true in the bundle's fleet.yaml. Wait until Fleet has deployed that. Then "
    "remove the bundle: Fleet deletes Helm's records and "
    f"leaves the objects. Then {_RECORD_IT}",
)
MANAGERS = (
    Manager(
        "Flux",
        (f"{_FLUX}/",),
        "Set spec.suspend: true on the HelmRelease in Git, and wait until the cluster has that. "
        "Then remove it from Git, but keep the namespace. Flux does not uninstall a suspended "
        "release",
        _FLUX,
        "HelmRelease",
        _is_fluxs,
    ),
    Manager(
        "Argo CD",
        _ARGO_MARKS,
        "Make sure that no parent Application or ApplicationSet deletes or recreates it, and run "
        "`argocd app delete NAME --cascade=false --server ARGOCD_SERVER`, which leaves the "
        f"objects. Argo CD makes no Helm release, so then {_RECORD_IT}",
        "argoproj.io",
        "Application",
        _is_argos,
    ),
    _FLEET,
    Manager(
        "The Helm controller of k3s and RKE2",
        (),
        "Give the HelmChart the annotation helmcharts.helm.cattle.io/unmanaged=true, also in any "
        "file that it comes from. Without that, deleting it uninstalls the Helm release",
        "helm.cattle.io",
        "HelmChart",
        _is_helm_controllers,
    ),
)


def obstacles(operator: Operator) -> list[Finding]:
    """Returns what the user must settle before a program can be compared with the release."""
    unsettled = operator.release and operator.release.unsettled()
    managers = [*other_managers(operator)]
    return [*errors(managers), unsettled] if unsettled else managers


def other_managers(operator: Operator) -> Iterator[Finding]:
    for manager in MANAGERS:
        known = operator.claims.get(manager.name)
        if claim := next((it for it in known or () if manager.is_claim(it, operator)), None):
            yield _claimed(manager, claim)
        # Its objects may be in another cluster. Then its marks are all that can be seen.
        elif marks := operator.marks(manager.marks):
            message = (
                f"{manager.name} has marked the operator's objects as its own, with {min(marks)}."
            )
            fix = f"{manager.steps}. Last, remove the marks: {_unmarking(operator, manager)}"
            if known is not None:
                message += f" No {manager.kind} here claims them, but one in another cluster might."
                fix = f"If none does: {_unmarking(operator, manager)}"
            yield MANAGED_ELSEWHERE.finding("release", message, fix).lowered(known is not None)
        elif manager is _FLEET and (bundle := _fleet_bundle(operator)):
            message = f"Fleet manages the Helm release, as the bundle {bundle}."
            yield MANAGED_ELSEWHERE.finding("release", message, manager.steps)


def no_release(operator: Operator) -> Finding:
    if not operator.objects:
        return NOTHING_TO_ADOPT.finding("release", "The cluster runs no GPU Operator.")
    message = "The operator runs, but it has no Helm release."
    fix = f"Make whatever applied it let go without deleting it. Then {_RECORD_IT}"
    return NOTHING_TO_ADOPT.finding("release", message, fix)


def _claimed(manager: Manager, claim: Object) -> Finding:
    through = f"the {manager.kind} {namespace_of(claim)}/{name_of(claim)}"
    if lookup(claim, "spec.suspend") is True:
        message = f"{manager.name} would manage the Helm release again if {through} were resumed."
        fix = "Delete it while it is suspended."
        return MANAGED_ELSEWHERE.finding("release", message, fix).lowered()
    message = f"{manager.name} manages the Helm release, through {through}."
    return MANAGED_ELSEWHERE.finding("release", message, f"{manager.steps}.")


def _fleet_bundle(operator: Operator) -> str | None:
    chart = operator.release.revision.chart if operator.release else {}
    return dict(chart.get("annotations") or {}).get("fleet.cattle.io/bundle-id")


def _unmarking(operator: Operator, manager: Manager) -> str:
    commands = []
    for item in operator.objects:
        where = f" --namespace={namespace_of(item)}" if item["kind"] == "Deployment" else ""
        for verb, marks in (("label", labels_of(item)), ("annotate", annotations_of(item))):
            if keys := " ".join(f"{key}-" for key in marks if key.startswith(manager.marks)):
                kind = "deployment" if where else POLICY_CRDS[item["kind"]]
                commands.append(f"kubectl {verb} {kind} {name_of(item)}{where} {keys} {ON_CLUSTER}")
    return " && ".join(commands)


def other_tools(operator: Operator) -> Iterator[Finding]:
    """Reports a release whose last revision was written by Terraform or another Pulumi stack.

    Their state is out of sight, so nothing in the cluster shows that they have let go.
    """
    secret = operator.release.secret_of_last_owner if operator.release else {}
    writers = " ".join(
        str(it.get("manager")) for it in mappings_in(lookup(secret, "metadata.managedFields"))
    )
    for mark, tool in _OTHER_TOOLS.items():
        if mark in writers:
            message = f"The Helm release was last deployed by {tool}, which may still hold it."
            fix = (
                "Remove it from that state without deleting it, or a destroy there uninstalls it. "
                "Then waive this rule."
            )
            yield MANAGED_ELSEWHERE.finding("release", message, fix)
