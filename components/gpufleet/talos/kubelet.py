"""Stops a stale base configuration from putting an older kubelet back on a running node."""

from collections.abc import Iterator

from gpufleet.core import kinds
from gpufleet.core.diagnosis.detection import kubernetes_of
from gpufleet.core.findings import Finding
from gpufleet.core.kube.objects import Object
from gpufleet.core.rules.base import error_rule
from gpufleet.core.versions import version_in
from gpufleet.talos.configuration import KUBELET_IMAGE, Configuration

KUBELET_DOWNGRADED = error_rule("kubelet-downgraded", on=[kinds.TALOS])(
    "A Talos node runs a newer kubelet than its `base_configuration` names, as it does after "
    "`talosctl upgrade-k8s`. Applying the patches would put the old kubelet back. It is only a "
    "warning in an update that applies nothing to that node.",
    "Bring the base configuration up to date, the kubelet's image included.",
)


def downgrades(
    name: str, base: Configuration, live: Object, *, is_applied: bool
) -> Iterator[Finding]:
    """Reports a base with an older kubelet. It is only a warning unless the base is applied."""
    reference = str(base.get(KUBELET_IMAGE) or "").partition("@")[0]
    named = version_in(reference.rpartition("/")[2].partition(":")[2])
    running = version_in(kubernetes_of(live))
    if not (running and named and named < running):
        return
    message = (
        f"{'This update' if is_applied else 'The next change to the patches'} would take the "
        f"kubelet of {name} from v{running} back to v{named}, which its base_configuration names."
    )
    is_split = KUBELET_IMAGE.kind in base.kinds
    place = f"the image of its {KUBELET_IMAGE.kind}" if is_split else "machine.kubelet.image"
    fix = f"Bring that configuration up to date, with v{running} in {place}."
    yield KUBELET_DOWNGRADED.finding("nodes", message, fix).lowered(not is_applied)
