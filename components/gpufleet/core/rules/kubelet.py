"""The operands that talk to the kubelet look for it in the right folder."""

from collections.abc import Iterator

from gpufleet.core.catalog.platforms import PLATFORMS, Platform
from gpufleet.core.chart.lines import LINES, sound_chart
from gpufleet.core.chart.values import KUBELET_ROOT
from gpufleet.core.rules.base import Violation, set_value, warning
from gpufleet.core.rules.subject import Site, Source, Subject

_USUAL = "/var/lib/kubelet"
_SUBFOLDERS = ("/pod-resources", "/device-plugins", "/plugins", "/plugins_registry", ".sock")
_KEY_SINCE = "26.7.0"


@warning("wrong-kubelet-root")
def wrong_kubelet_root(subject: Subject, site: Site) -> Iterator[Violation]:
    """The DCGM exporter asks the kubelet which pod uses each GPU, through a socket in the kubelet's
    root folder. With the wrong folder its metrics name no pods, and the DRA driver cannot register.
    k0s keeps that folder in `/var/lib/k0s/kubelet`, unless it was given `--kubelet-root-dir`. The
    device plugin does not depend on it. Charts before 26.7 have no setting for it.

    Fix: Set `hostPaths.kubeletRootDir` to the kubelet's root folder.
    """
    values, row = subject.values, site.pool.platform
    if not (site.operand("dcgm-exporter") or site.operand("dra-driver")):
        return
    loss = "the DRA driver cannot register" if values.uses_dra else "GPU metrics name no pods"
    given = values.get(KUBELET_ROOT)
    if KUBELET_ROOT not in values.keys:
        if row.kubelet_dir and not values.is_older_than(next(iter(LINES))):
            message = f"This chart cannot find the kubelet of {row.name}, so {loss}."
            link = f"link {_USUAL}/pod-resources to the one in {row.kubelet_dir}"
            fix = f"Use chart {sound_chart(_KEY_SINCE)} or newer, or on each node {link}."
            yield Violation(KUBELET_ROOT, message, fix)
    elif isinstance(given, str) and given:
        folder = given.rstrip("/")
        # A program that states the usual folder overrides what was derived, and so means it.
        is_meant = folder == _USUAL and subject.source is Source.PROGRAM and not subject.is_policy
        if not is_meant and (mistake := _mistake_in(folder, row)):
            right, why = mistake
            yield set_value(KUBELET_ROOT, right, f"{why}, so {loss}.")
    elif row.kubelet_dir and not (given or values.uses_dra):  # dra-unfit-for-cluster has that case.
        yield set_value(KUBELET_ROOT, row.kubelet_dir, f"{_moved(row)}, so {loss}.")


def _mistake_in(folder: str, row: Platform) -> tuple[str, str] | None:
    """Returns the right folder and what is wrong. A folder that no platform has may be right."""
    right = row.kubelet_dir or _USUAL
    if folder == _USUAL and row.kubelet_dir:
        return right, _moved(row)
    if folder.endswith(_SUBFOLDERS) or not folder.startswith("/"):
        return right, f"{folder} is not the full path of the kubelet's root folder"
    for other in PLATFORMS.values():
        if other is not row and folder in (other.kubelet_dir, other.linked_kubelet_dir):
            return right, f"{folder} is the kubelet's folder on {other.name} and not on {row.name}"
    return None


def _moved(row: Platform) -> str:
    return f"By default the kubelet of {row.name} is in {row.kubelet_dir} and not in {_USUAL}"
