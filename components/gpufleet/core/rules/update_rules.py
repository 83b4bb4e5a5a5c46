"""The rules about an update. They need what is deployed, so the components apply them."""

from gpufleet.core.findings import Severity
from gpufleet.core.rules.base import Rule
from gpufleet.core.rules.component_warnings import listed_rule
from gpufleet.core.rules.subject import Subject

UPDATE_RULES: list[str] = []


def _listed(
    name: str,
    explanation: str,
    fix: str,
    *,
    severity: Severity = Severity.ERROR,
    pools: bool = False,
) -> Rule[Subject]:
    UPDATE_RULES.append(name)
    return listed_rule(name, explanation, fix, severity=severity, pools=pools)


ALIAS_MISSING = _listed(
    "alias-missing",
    "A component was renamed or given another parent. Pulumi would create it again and then delete "
    "the old one, which in Kubernetes is the same object.",
    "Add the alias that the finding gives.",
    pools=True,
)
PROVIDER_CHANGED = _listed(
    "provider-changed",
    "A deployed component would get another Kubernetes provider, or its provider would be "
    "replaced. Pulumi would then replace all of its objects, which deletes them.",
    "Keep the provider. To move to one of your own, give it the alias and the "
    "`cluster_identifier` that the finding names.",
    pools=True,
)
OTHER_CLUSTER = _listed(
    "other-cluster",
    "The kubeconfig or the context now leads to a cluster that does not hold what was deployed. "
    "The old cluster would keep it, unmanaged, and the new one would get nothing.",
    "Point it at the old cluster again, and use a new stack for the new one.",
    pools=True,
)
ALREADY_EXISTS = _listed(
    "already-exists",
    "The cluster already has a release or an object that this stack would create. The stack would "
    "take it over or fail, and a later `pulumi destroy` would delete it.",
    "Leave it to whatever manages it. To take a running operator over, use `gpufleet import`.",
    pools=True,
)
OWNED_TWICE = _listed(
    "owned-twice",
    "The state holds one Kubernetes object under two components, and one of them has left the "
    "program. Deleting that one would delete the object that the other still needs.",
    "Run the `pulumi state delete` command that the finding gives. It spares the cluster.",
)
OBJECT_IN_USE = _listed(
    "object-in-use",
    "The update would delete a namespace or a Secret that something else still needs.",
    "Take the steps that the finding gives.",
)
OBJECT_REPLACED = _listed(
    "object-replaced",
    "Pulumi would replace a Kubernetes object that holds GPU work. The new object has the old "
    "one's name, so deleting the old one deletes both. If the old one is retained, it is in the "
    "new one's way.",
    "Undo what causes the replacement, such as `--replace` or another provider.",
    pools=True,
)
RELEASE_INTERRUPTED = _listed(
    "release-interrupted",
    "An earlier update was stopped while Helm was at work, and Helm refuses to touch the release "
    "until its unfinished revision is removed.",
    "Make sure that no other update is running, then run the command that the finding gives.",
)
CLUSTER_REPLACED = _listed(
    "cluster-replaced",
    "A Claudie cluster's name or namespace changed. Claudie would destroy the cluster, with every "
    "node and volume, and build another.",
    "Undo the change. To rebuild, remove the cluster in one update and add it in the next.",
)
ROLE_DELETED = _listed(
    "role-deleted",
    "An EKS pool's `node_role_arn` names the role that the pool itself created. The pool would "
    "stop declaring that role, so Pulumi would delete it while the nodes use it.",
    "Remove `node_role_arn`.",
    pools=True,
)
TAINT_BEFORE_TOLERATION = _listed(
    "taint-before-toleration",
    "A running pool gains a NoExecute taint that the deployed operands do not tolerate yet. It "
    "would evict the driver and the device plugin along with the workloads.",
    "Take two updates. First list the taint in the pool's `upcoming_taints`. Once the operands "
    "have restarted, move it to `taints`.",
    pools=True,
)
WORKLOADS_PROTECTED = _listed(
    "workloads-protected",
    "The update would evict GPU pods from a pool that has `protect_workloads`, or do worse.",
    "Undo the edit, or turn `protect_workloads` off for this update. To remove the pool, turn it "
    "off in an update of its own first.",
    pools=True,
)
POOL_LEFT_OUT = _listed(
    "pool-left-out",
    "A pool is in the cluster of a DevicePluginRelease, but not in its `pools`, so its nodes get "
    "no plugin. Under the operator, such a pool draws whichever rules the release's values break "
    "for it.",
    "Add the pool to the release's `pools`.",
    pools=True,
)
NAMESPACE_NOT_OURS = _listed(
    "namespace-not-ours",
    "The release's namespace exists already, perhaps because an earlier `pulumi destroy` left it. "
    "A Kubernetes provider of your own refuses to create it. gpufleet's provider uses it, so then "
    "this is only a warning, and only if the namespace is not privileged yet.",
    "Set `existing_namespace` to true.",
)
EDITED_BY_HAND = _listed(
    "edited-by-hand",
    "Something else has changed or deleted one of the release's objects in the cluster.",
    "Put the change in the program if it should stay. Otherwise run `pulumi refresh`, then "
    "`pulumi up`.",
    severity=Severity.WARNING,
    pools=True,
)
UPDATE_UNCHECKED = _listed(
    "update-unchecked",
    "gpufleet could not read the stack's state or the cluster, so it skipped the checks and the "
    "predictions that need them.",
    "Remove the cause that the finding names, or read the preview's list of changes with care.",
    severity=Severity.WARNING,
    pools=True,
)
CHART_LINE_SKIPPED = _listed(
    "chart-line-skipped",
    "NVIDIA supports upgrading the operator by one line at a time.",
    "Take one update for each line.",
    severity=Severity.WARNING,
)
CHART_DOWNGRADED = _listed(
    "chart-downgraded",
    "The chart goes back to an older line. Its hook puts the older CRDs back, and the objects lose "
    "the fields that those lack.",
    "Set `chart_version` to the version that runs.",
)
CRDS_NOT_UPGRADED = _listed(
    "crds-not-upgraded",
    "Helm never upgrades CRDs, so the chart has a hook that does. With the hook off, the API "
    "server drops the new line's fields without a word.",
    "Remove operator.upgradeCRD from values, or apply the new chart's crds folder first.",
    severity=Severity.WARNING,
)
RUNTIME_CLASS_DELETED = _listed(
    "runtime-class-deleted",
    "With NRI on, the operator deletes its RuntimeClass, and Kubernetes refuses new pods that name "
    "it.",
    "First remove runtimeClassName from your GPU workloads, and then waive this rule.",
)
DRIVERS_MOVE_AT_ONCE = _listed(
    "drivers-move-at-once",
    "The update moves from one shared driver to a driver for each pool. Before chart 26.7 the "
    "operator then deletes every driver pod together, and not one node at a time.",
    "Reach chart 26.7 with the shared driver, and move in a later update.",
)
ADOPTION_DIFFERS = _listed(
    "adoption-differs",
    "With `adopt`, the program must describe the release as it runs, so that taking it over "
    "restarts nothing. It cannot be waived, because the ClusterPolicy would not follow.",
    "Give the running values in values, as `gpufleet import` prints them. Change them in a later "
    "update, whose preview says what that disturbs.",
)
ADOPTION_UNDOES_EDIT = _listed(
    "adoption-undoes-edit",
    "The running release has a change that no program can express, such as an edit by hand to its "
    "Deployment, or one that a post-renderer made. Taking the release over would undo that change.",
    "Change the release's values with helm upgrade first, or waive this rule to lose the change.",
)
NODES_LOSE_DRIVER = _listed(
    "nodes-lose-driver",
    "The update gives each pool its own driver, and some GPU nodes are in no pool.",
    "Add a pool for those nodes, unless they bring their own driver.",
)
NOTHING_TO_ADOPT = _listed(
    "nothing-to-adopt",
    "`adopt` is set, but gpufleet finds no Helm release of the operator in the cluster.",
    "Check that this is the right cluster. To install the operator afresh, remove adopt.",
)
MANAGED_ELSEWHERE = _listed(
    "managed-elsewhere",
    "Flux, Argo CD, Fleet, the Helm controller of k3s and RKE2, Terraform or another Pulumi stack "
    "may still manage the release. It would undo gpufleet's changes, and uninstall the operator "
    "when it is told to let go. It is only a warning for a suspended HelmRelease, and for marks "
    "whose owner seems to be gone.",
    "Take the steps that the finding gives. They leave the operator running.",
)
RELEASE_NOT_FOR_CLUSTER = _listed(
    "release-not-for-cluster",
    "An AL2023 release is built for one version of Kubernetes, and EKS creates a node group only "
    "with a release for the cluster's. For a group that stays, this is a warning.",
    "Set `release_version` to a release for the cluster's version.",
    pools=True,
)
UPDATE_NEEDS_SPARE_CAPACITY = _listed(
    "update-needs-spare-capacity",
    "The update rolls or replaces a node group on a reservation, and new nodes would start before "
    "the old ones stop. The provider applies a new strategy only after it has rolled the nodes.",
    "First set `update_strategy` to `minimal`, in an update of its own. If the reservation has "
    "room for two more nodes, set it to `default`.",
    pools=True,
)
ALLOCATION_CHANGED = _listed(
    "allocation-changed",
    "A running release would move between the device plugin and DRA. NVIDIA supports neither "
    "move: the chart leaves a GPUCluster behind, and running pods hold GPUs that the other side "
    "does not know to be taken.",
    "Undo the change, and use a new cluster. Or stop all GPU work, delete its claims, remove the "
    "release in one update, and add it again in the next.",
)
