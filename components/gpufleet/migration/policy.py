"""What the gates require of the ClusterPolicy in force."""

from collections.abc import Iterator

from gpufleet.core import kinds
from gpufleet.core.findings import Finding
from gpufleet.core.kube.objects import Object, name_of
from gpufleet.core.rules.base import error_rule
from gpufleet.core.values import lookup, mappings_in
from gpufleet.migration.stages import Stage

DRIVER_TAG_FLIPS = error_rule("driver-tag-flips", on=[kinds.MIGRATION_GATE])(
    "The operator ends a shared driver's tag with the OS of any one GPU node. While RHEL and RHCOS "
    "nodes both exist, the driver's image flips between the two, and one of them cannot load.",
    "Name the driver by a digest, or not at all, before the stage `prepare`.",
)
POLICY_NOT_READY = error_rule("policy-not-ready", on=[kinds.MIGRATION_GATE])(
    "A migration's stages `prepare`, `drain` and `finish` need a ClusterPolicy that is ready. "
    "While it is not, one of the operator's pods is not running on some GPU node.",
    "Wait, or run `gpufleet doctor` to see which pod it is. If only an old node is at fault, waive "
    "this rule on the migration.",
)


def obstacles(policy: Object | None, stage: Stage, *, shares_driver: bool) -> Iterator[Finding]:
    if policy is None:
        return
    if shares_driver and not stage.has_reached(Stage.DRAIN) and (tag := _driver_tag(policy)):
        message = (
            f"The ClusterPolicy {name_of(policy)} names its driver by a tag, {tag}. With both "
            "pools in the cluster, that would flip between the images for RHEL and for RHCOS."
        )
        fix = (
            "Remove the driver's repository, image and version, or give a digest as its version. "
            'If gpufleet manages the policy, set driver.version to "" in values, and run pulumi up '
            "at the present stage first. Either change reloads the driver."
        )
        yield DRIVER_TAG_FLIPS.finding("driver", message, fix)
    # Before the handover it may be waiting for the very pods that the handover lets in.
    if stage is not Stage.HANDOVER and lookup(policy, "status.state") == "notReady":
        conditions = mappings_in(lookup(policy, "status.conditions"))
        said = " ".join(str(it["message"]) for it in conditions if it.get("message"))
        message = f"The ClusterPolicy {name_of(policy)} is not ready. {said}"
        yield POLICY_NOT_READY.finding("stage", message.strip())


def _driver_tag(policy: Object) -> str | None:
    """Returns the driver's tag, to which the operator appends an OS. None for a digest."""
    driver = lookup(policy, "spec.driver") or {}
    reference = str(driver.get("version") or driver.get("image") or "")
    is_tag = reference and "sha256:" not in reference and not driver.get("useNvidiaDriverCRD")
    return reference if is_tag else None
