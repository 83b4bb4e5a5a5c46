"""Faults of the operator's installation as a whole, whatever nodes there are."""

from collections.abc import Iterator
from functools import partial

from gpufleet.core.diagnosis.causes import cause_of
from gpufleet.core.diagnosis.links import PRIVILEGED_FIX, QUOTA_FIX
from gpufleet.core.diagnosis.pods import OPERATOR
from gpufleet.core.diagnosis.snapshot import Snapshot
from gpufleet.core.findings import Severity
from gpufleet.core.kube.commands import ON_CLUSTER
from gpufleet.core.kube.objects import condition, name_of, namespace_of
from gpufleet.core.rules.base import Rule, Violation, register
from gpufleet.core.values import lookup

INSTALLATION: dict[str, Rule[Snapshot]] = {}
error = partial(register, INSTALLATION, Severity.ERROR)
warning = partial(register, INSTALLATION, Severity.WARNING)


@error("operator-not-running")
def operator_not_running(snapshot: Snapshot) -> Iterator[Violation]:
    """The operator's own Deployment has no available pod, so no new node gets its operands.

    Fix: The finding quotes the reason. On GKE it is usually the missing quota.
    """
    for deployment in snapshot.operators:
        if lookup(deployment, "status.availableReplicas"):
            continue
        namespace = namespace_of(deployment)
        reason = condition(deployment, "ReplicaFailure").get("message", "")
        if "quota" in reason:
            fix = QUOTA_FIX.format(namespace)
        elif "PodSecurity" in reason:
            fix = f"Run: {PRIVILEGED_FIX.format(namespace)}"
        elif not reason and (pod := snapshot.helper(OPERATOR)):
            reason, fix, _ = cause_of(pod, snapshot)
        else:
            fix = f"Run: kubectl describe pods -n {namespace} -l app=gpu-operator {ON_CLUSTER}"
        yield Violation("operator", f"The operator has no running pod. {reason}".strip(), fix)


@warning("extra-cluster-policy")
def extra_cluster_policy(snapshot: Snapshot) -> Iterator[Violation]:
    """The operator follows one ClusterPolicy and ignores any other.

    Fix: Delete the others.
    """
    for policy in snapshot.policies:
        if policy is not snapshot.policy:
            name = name_of(policy)
            yield Violation(f"ClusterPolicy.{name}", f"The operator ignores {name}.", "Delete it.")


@warning("operator-reports-error")
def operator_reports_error(snapshot: Snapshot) -> Iterator[Violation]:
    """The operator has set the Error condition on the ClusterPolicy, the GPUCluster or an
    NVIDIADriver. It does so for a missing `secretEnv` Secret, for example.

    Fix: The finding quotes the operator.
    """
    for kind, items in (
        ("ClusterPolicy", snapshot.policies),
        ("GPUCluster", snapshot.gpu_clusters),
        ("NVIDIADriver", snapshot.drivers),
    ):
        for item in items:
            if (found := condition(item, "Error")).get("status") == "True":
                key = f"{kind}.{name_of(item)}"
                message = found.get("message") or found.get("reason")
                yield Violation(key, f"The operator says: {message}", "Read the operator's log.")


@warning("view-incomplete")
def view_incomplete(snapshot: Snapshot) -> Iterator[Violation]:
    """`doctor` could not read something that only sharpens its diagnosis: it lacks the
    permission, the request failed, or a field was malformed.

    Fix: Grant the permission that the finding names, or run `doctor` again.
    """
    for reason in snapshot.unreadable:
        yield Violation("permissions", reason, "Grant it for a fuller diagnosis.")
    for kind, reason in snapshot.failed_reads.items():
        message = f"The {kind} were not read. {reason}"
        yield Violation(kind, message, "Run doctor again for a fuller diagnosis.")
    for kind, fields in snapshot.malformed.items():
        message = (
            f"Some of the {kind} were passed over, wholly or in part, for a malformed {fields}."
        )
        yield Violation(kind, message, "Check whatever stands between you and the API server.")
