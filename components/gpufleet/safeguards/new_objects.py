"""Decides what happens when an object that Pulumi is about to create is in the cluster already.

The provider fails to create such an object unless it has `upsertExistingObjects`, and a preview
hides that failure. So each one is either reported here, or let through by that setting.
"""

from collections.abc import Iterator, Sequence

from gpufleet.cluster.client import path_of
from gpufleet.core import kinds
from gpufleet.core.deployed.state import KUBERNETES_PROVIDER
from gpufleet.core.findings import Finding
from gpufleet.core.kube.objects import Object, is_leaving, labels_of, name_of
from gpufleet.core.rules.base import error_rule
from gpufleet.engine.checks import Edit, Results
from gpufleet.engine.cluster import Cluster
from gpufleet.engine.run import Case, Declared

ALREADY_EXISTS = error_rule("already-exists", on=kinds.WITH_OBJECTS, pools=True)(
    "The cluster already has a Helm release or an object that this stack would create. The stack "
    "would take it over or fail, and a later `pulumi destroy` would delete it.",
    "Leave it to whatever manages it. To take a running operator over, use `gpufleet import`.",
)
NAMESPACE_NOT_OURS = error_rule("namespace-not-ours", on=[*kinds.RELEASES, kinds.AUTOSCALER])(
    "The release's namespace exists already, perhaps because an earlier `pulumi destroy` left it. "
    "A Kubernetes provider of your own refuses to create it. gpufleet's provider uses it, so then "
    "this is only a warning, and only if the namespace is not privileged yet.",
    "Set `existing_namespace` to true.",
)

_UPSERT = "upsertExistingObjects"
_LET_OWN_PROVIDER_UPSERT = Edit.inputs("cluster", lambda props: {**props, _UPSERT: "true"})
_JUDGED_BY_THE_PREFLIGHT = ("Subscription", "ClusterPolicy")


async def check_new_objects(case: Case, cluster: Cluster, new: Sequence[Declared]) -> Results:
    """Checks whether the children in `new`, which the state lacks, exist in the cluster already."""
    if not new:
        # The setting matters only when something is created, so it is not worth an update.
        if case.deployed(KUBERNETES_PROVIDER, "cluster").get(_UPSERT) == "true":
            yield _LET_OWN_PROVIDER_UPSERT
        return
    live = await cluster.read(lambda reader: [reader.get(path_of(it.props)) for it in new])
    if live is None:
        return
    existing = [(child, item) for child, item in zip(new, live, strict=True) if item]
    if any(_is_someone_elses_on_openshift(child, item) for child, item in existing):
        return  # OpenShift's preflight refuses that, with better advice.
    can_upsert = await cluster.can_upsert()
    for child, item in existing:
        yield _findings(case, child, item, can_upsert=can_upsert)
    # What the component depends on may create the namespace in this very update.
    has_namespace = any(it.props["kind"] == "Namespace" for it in new)
    if existing or (has_namespace and case.opts.depends_on is not None):
        yield _LET_OWN_PROVIDER_UPSERT


def _is_someone_elses_on_openshift(child: Declared, live: Object) -> bool:
    marks = {key for key in labels_of(child.props) if key.startswith("gpufleet.io/")}
    return child.props["kind"] in _JUDGED_BY_THE_PREFLIGHT and not marks <= labels_of(live).keys()


def _findings(case: Case, child: Declared, live: Object, *, can_upsert: bool) -> Iterator[Finding]:
    exists = f"The namespace {name_of(live)} exists already"
    has_setting = child.name == f"{case.name}-namespace"
    if child.props["kind"] != "Namespace":
        what = f"{child.props['kind']} {name_of(child.props)}"
        message = f"The cluster has the {what} already, and this stack did not deploy it."
        also = "" if can_upsert else ", and give your provider upsert_existing_objects=True,"
        steps = (
            "If another stack manages it, make your change there. If a killed update of this stack "
            f"left it, waive this rule{also} for one update. The stack then takes it over."
        )
        if is_leaving(live):
            message = f"The cluster has the {what} still, because a finalizer delays its deletion."
            steps = "Wait until it has gone. A queue goes once its running jobs have ended."
        yield ALREADY_EXISTS.finding("name", message, steps)
    elif not can_upsert:
        fix = None if has_setting else "Give your provider upsert_existing_objects=True."
        message = f"{exists}, and your provider would fail to create it."
        yield NAMESPACE_NOT_OURS.finding("namespace", message, fix)
    elif has_setting and not labels_of(child.props).items() <= labels_of(live).items():
        message = f"{exists}. gpufleet labels it privileged, and pulumi destroy leaves that label."
        yield NAMESPACE_NOT_OURS.finding("namespace", message).lowered()
