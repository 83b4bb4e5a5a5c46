"""Stops a stale base configuration from putting an older kubelet back on a running node."""

from collections.abc import Iterator
from dataclasses import replace

from gpufleet.core.diagnosis.detection import kubernetes_of
from gpufleet.core.findings import Finding, Severity
from gpufleet.core.kube.objects import Object
from gpufleet.core.rules.component_warnings import KUBELET_DOWNGRADED, finding_of
from gpufleet.core.values import lookup
from gpufleet.core.versions import version_in
from gpufleet.talos.machine import machine_in


def downgrades(name: str, base: object, live: Object, *, is_applied: bool) -> Iterator[Finding]:
    """:param is_applied: Whether this update sends the node its configuration."""
    reference = str(lookup(machine_in(base), "kubelet.image", "")).partition("@")[0]
    named = version_in(reference.rpartition("/")[2].partition(":")[2])
    running = version_in(kubernetes_of(live))
    if not (running and named and named < running):
        return
    message = (
        f"{'This update' if is_applied else 'The next change to the patches'} would take the "
        f"kubelet of {name} from v{running} back to v{named}, which its base_configuration names."
    )
    fix = f"Bring that configuration up to date, with v{running} in machine.kubelet.image."
    finding = finding_of(KUBELET_DOWNGRADED, "nodes", message, fix)
    yield finding if is_applied else replace(finding, severity=Severity.WARNING)
