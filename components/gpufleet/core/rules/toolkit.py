"""The container toolkit, whoever provides it, fits the driver and the runtime."""

import re
from collections.abc import Iterator

from gpufleet.core.catalog.platforms import Owner
from gpufleet.core.catalog.support import sound_toolkit
from gpufleet.core.rules.base import Violation, error, set_value, warning
from gpufleet.core.rules.subject import Site, Source, Subject
from gpufleet.core.values import Placeholder
from gpufleet.core.versions import is_before, minor_of

_NRI_SINCE = {"containerd": "1.7.30 or 2.1", "cri-o": "1.34"}


@error("wrong-driver-directory")
def wrong_driver_directory(subject: Subject, site: Site) -> Iterator[Violation]:
    """On Container-Optimized OS, Google's driver lives in `/home/kubernetes/bin/nvidia`, and the
    toolkit must go there too, as `/usr/local` is read-only. It is only a warning on Talos and on
    GKE's Ubuntu, where the operator may find the driver by itself. The operator's own driver
    always lives in `/run/nvidia/driver`, and Flatcar's `/usr` is read-only; both draw a warning.

    Fix: Set `hostPaths.driverInstallDir`, and on GKE `toolkit.installDir`.
    """
    row = site.pool.platform
    yield from _beside_operators_driver(subject, site)
    has_own_driver = row.driver is not Owner.OPERATOR or not site.operand("driver")
    if not (site.pool.runs_containers and row.host_driver_dir and has_own_driver):
        return
    expects_operators = row.driver is Owner.OPERATOR and not site.pool.host_driver
    if expects_operators and subject.values.on("driver.enabled"):
        return  # Its driver is an NVIDIADriver that we do not see, or is missing.
    keys = ["hostPaths.driverInstallDir"]
    if row.toolkit_beside_driver and site.operand("container-toolkit"):
        keys.append("toolkit.installDir")
    for key in keys:
        given = subject.values.get(key)
        if not isinstance(given, Placeholder) and str(given).rstrip("/") != row.host_driver_dir:
            message = f"On {row.name} the driver lives in {row.host_driver_dir}, not in {given}."
            yield set_value(key, row.host_driver_dir, message, certain=row.driver is Owner.CLOUD)


def _beside_operators_driver(subject: Subject, site: Site) -> Iterator[Violation]:
    values, key = subject.values, "hostPaths.driverInstallDir"
    given = values.get(key)
    is_moved = isinstance(given, str) and given and given.rstrip("/") != values.default(key)
    if given == "/":
        message = "The host's root cannot be mounted as the driver's folder."
        fix = f"Remove {key}. The operator looks for a driver in the host's root by itself."
        yield Violation(key, message, fix, certain=False)
    elif is_moved and site.operators_driver and subject.source is not Source.CLUSTER:
        message = f"The operator's driver is always in {values.default(key)}, not in {given}."
        fix = f"Remove {key}. If the hosts have a driver there, turn driver.enabled off."
        yield Violation(key, message, fix, certain=False)
    writable, key = site.pool.system.toolkit_dir, "toolkit.installDir"
    if writable and site.operand("container-toolkit") and str(values.get(key)).startswith("/usr"):
        message = f"The toolkit cannot be installed under /usr on {site.pool.os}."
        yield set_value(key, writable, message, certain=False)


@warning("cdi-needed")
def cdi_needed(subject: Subject, site: Site) -> Iterator[Violation]:
    """CDI is off, but NVIDIA's guide to Google's driver and Sidero's guide to Talos describe only
    setups with CDI on.

    Fix: Leave `cdi.enabled` on.
    """
    platform = site.pool.platform
    has_cdi = subject.values.on("cdi.enabled") or subject.values.uses_dra
    if site.pool.runs_containers and platform.cdi and not has_cdi:
        message = f"On {platform.name}, GPUs are known to reach containers only through CDI."
        yield set_value("cdi.enabled", True, message)


@error("wrong-runtime-class")
def wrong_runtime_class(subject: Subject, site: Site) -> Iterator[Violation]:
    """The operator runs its pods with the runtime named in `operator.runtimeClass`. A toolkit from
    the node image registers one name only. It is only a warning on AKS, where that name varies by
    image.

    Fix: Set `operator.runtimeClass` to the image's runtime.
    """
    given = subject.values.get("operator.runtimeClass") or "nvidia"
    row = site.pool.platform
    uses_hosts_toolkit = site.pool.runs_containers and not site.operand("container-toolkit")
    if not uses_hosts_toolkit or subject.values.uses_dra:
        return
    right = row.host_runtime_class or ("nvidia" if row.toolkit is Owner.IMAGE else given)
    if given != right:
        message = f"The toolkit on {row.name} registers the runtime {right}, not {given}."
        yield set_value("operator.runtimeClass", right, message, certain=not row.host_runtime_class)


@error("toolkit-version-unfit")
def toolkit_version_unfit(subject: Subject) -> Iterator[Violation]:
    """From v1.18 the toolkit has one image for every OS, so a tag with an OS suffix does not exist.
    NRI needs v1.19. A version before v1.18 is older than these charts expect, which draws a
    warning.

    Fix: Use the version that the finding names.
    """
    values, key = subject.values, "toolkit.version"
    version = str(values.get(key))
    minor = minor_of(version) if re.match(r"v?1\.", version) else None
    if not minor or not any(site.operand("container-toolkit") for site in subject.sites):
        return
    tested = sound_toolkit(values.default(key))
    is_nvidias = values.get("toolkit.repository") == values.default("toolkit.repository")
    if minor >= (1, 18) and is_nvidias and re.search(r"-(ubuntu|ubi|centos)", version):
        message = f"NVIDIA publishes no toolkit tagged {version}."
        yield set_value(key, sound_toolkit(version.partition("-")[0]), message)
    elif minor < (1, 19) and values.on("cdi.nriPluginEnabled"):
        yield set_value(key, tested, f"Toolkit {version} has no NRI plugin.")
    elif minor < (1, 18):
        message = (
            f"Toolkit {version} predates the CDI support that chart {values.line.name} expects."
        )
        yield set_value(key, tested, message, certain=False)


@error("runtime-lacks-nri")
def runtime_lacks_nri(subject: Subject, site: Site) -> Iterator[Violation]:
    """NVIDIA's NRI plugin needs containerd 1.7.30 or 2.1, or CRI-O 1.34. Docker has no NRI.

    Fix: Upgrade the runtime, or turn `cdi.nriPluginEnabled` off.
    """
    if subject.values.on("cdi.nriPluginEnabled"):
        runtime = site.node.runtime or site.pool.platform.only_runtime
        if runtime and site.operand("container-toolkit") and not _has_nri(runtime):
            name = runtime.partition(":")[0]
            since = _NRI_SINCE.get(name)
            upgrade = f"Upgrade {name} to {since}, or set" if since else "Set"
            message = f"NRI does not work with {runtime}, on {site}."
            violation = set_value("cdi.nriPluginEnabled", False, message)
            yield violation._replace(fix=f"{upgrade} cdi.nriPluginEnabled to false.")


def _has_nri(runtime: str) -> bool:
    if runtime.startswith("containerd"):
        return not is_before(runtime, "1.7.30") and minor_of(runtime) != (2, 0)
    return not (runtime.startswith("docker") or is_before(runtime, "1.34"))
