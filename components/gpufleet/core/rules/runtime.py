"""The operator's toolkit can find the container runtime, and its changes last."""

from collections.abc import Iterator, Mapping

from gpufleet.core.platforms import PLATFORMS, Platform
from gpufleet.core.rules.base import Problem, Site, Subject, error, set_value
from gpufleet.core.values import Opaque, env_list, nested

_SOCKET, _CONFIG = "CONTAINERD_SOCKET", "CONTAINERD_CONFIG"
_DROP_IN, _SOURCE = "RUNTIME_DROP_IN_CONFIG", "RUNTIME_CONFIG_SOURCE"
_USUAL = {
    _SOCKET: "/run/containerd/containerd.sock",
    _CONFIG: "/etc/containerd/config.toml",
    _DROP_IN: "/etc/containerd/conf.d/99-nvidia.toml",
}


def _configured_sites(subject: Subject) -> Iterator[Site]:
    """Those where the toolkit edits containerd's files. With NRI it touches none."""
    if not subject.values.on("cdi.nriPluginEnabled"):
        for site in subject.sites:
            is_containerd = (site.node.runtime or "containerd").startswith("containerd")
            if is_containerd and site.operand("container-toolkit"):
                yield site


def _paths_of(platform: Platform) -> Mapping[str, str]:
    return {**platform.runtime_paths, **platform.toolkit_env}


def _given(subject: Subject, variable: str) -> str | None:
    env = subject.values.env("toolkit")
    value = env.get(variable) or (env.get("RUNTIME_CONFIG") if variable == _CONFIG else None)
    return str(value).replace("/var/run/", "/run/") if value else None


def _problem(
    subject: Subject, variable: str, right: str, message: str, *, certain: bool = True
) -> Problem:
    env = subject.values.env("toolkit")
    patch = nested("toolkit.env", env_list({**env, variable: right}))
    is_known = not isinstance(env.get(variable), Opaque)
    fix = f"In toolkit.env, set {variable} to {right}."
    return Problem("toolkit.env", message, fix, patch, certain and is_known)


def _foreign(subject: Subject, site: Site, variable: str) -> Iterator[Problem]:
    """On a platform with the usual paths, any path may be right except another platform's."""
    given = _given(subject, variable)
    for platform in PLATFORMS.values():
        if given and given.removesuffix(".tmpl") == _paths_of(platform).get(variable):
            message = (
                f"{given} is where {platform.name} keeps it; {site.pool.platform.name} has none."
            )
            yield _problem(subject, variable, _USUAL[variable], message)
            return


@error
def wrong_runtime_socket(subject: Subject) -> Iterator[Problem]:
    """The toolkit signals containerd through its socket, which RKE2, k3s, k0s and MicroK8s each
    keep in a place of their own. With the wrong one the toolkit fails, and nothing else starts.

    Fix: Set `CONTAINERD_SOCKET` in `toolkit.env`, or turn `cdi.nriPluginEnabled` on.
    """
    for site in _configured_sites(subject):
        right = _paths_of(site.pool.platform).get(_SOCKET)
        given = _given(subject, _SOCKET) or _USUAL[_SOCKET]
        if right is None:
            yield from _foreign(subject, site, _SOCKET)
        elif given != right:
            message = f"On {site.pool.platform.name}, containerd's socket is not at {given}."
            yield _problem(subject, _SOCKET, right, message)


@error
def wrong_runtime_config(subject: Subject) -> Iterator[Problem]:
    """The toolkit is pointed at a file that containerd does not read, or at the template from
    which k3s and RKE2 generate theirs, which it would displace. Only a warning where a platform's
    data folder may have been moved, and for the default path on k3s.

    Fix: Give the platform's own paths in `toolkit.env`, or turn `cdi.nriPluginEnabled` on.
    """
    for site in _configured_sites(subject):
        platform = site.pool.platform
        for variable in (_CONFIG, _DROP_IN):
            right, given = _paths_of(platform).get(variable), _given(subject, variable)
            if right is None:
                yield from _foreign(subject, site, variable)
            elif given is None:
                # RKE2's documentation asks for its socket alone.
                if variable in platform.toolkit_env or platform.nri:
                    message = f"On {platform.name}, containerd does not read {_USUAL[variable]}."
                    yield _problem(subject, variable, right, message, certain=not platform.nri)
            elif given.endswith(".tmpl"):
                message = f"Writing to {given} displaces the settings of {platform.name}."
                yield _problem(subject, variable, right, message)
            elif not _is_equivalent(variable, given, right):
                message = f"On {platform.name}, {variable} should not be {given}."
                moved = right.startswith("/var/lib/") and given.endswith(right.split("/", 5)[5])
                is_foreign = any(_foreign(subject, site, variable))
                yield _problem(subject, variable, right, message, certain=is_foreign or not moved)


def _is_equivalent(variable: str, given: str, right: str) -> bool:
    if variable == _DROP_IN:  # Any file in the folder that containerd imports will do.
        return given.rpartition("/")[0] == right.rpartition("/")[0]
    return given == right


@error
def wrong_config_source(subject: Subject) -> Iterator[Problem]:
    """By default the toolkit asks the containerd binary for its settings, and writes them back.
    On GKE that loses the CNI directory, and MicroK8s has no such binary on the host. On AKS it
    breaks containerd 2.2 and newer, so there it is a warning.

    Fix: Set `RUNTIME_CONFIG_SOURCE` in `toolkit.env`.
    """
    for site in _configured_sites(subject):
        platform = site.pool.platform
        right = platform.toolkit_env.get(_SOURCE)
        first = (_given(subject, _SOURCE) or "command").partition(",")[0]
        if right and not (first == right or first.startswith(f"{right}=")):
            message = (
                f"On {platform.name} the toolkit must read containerd's settings from its file, "
                "or it writes back settings that break the node."
            )
            yield _problem(subject, _SOURCE, right, message, certain=platform.name != "aks")


@error
def runtime_config_overwritten(subject: Subject) -> Iterator[Problem]:
    """Claudie rewrites containerd's configuration on every reconciliation, which removes the
    toolkit's changes. NRI needs none, and came with chart 26.3.

    Fix: Turn `cdi.nriPluginEnabled` on.
    """
    for site in _configured_sites(subject):
        if site.pool.platform.rewrites_runtime_config:
            message = (
                f"{site.pool.platform.name} keeps undoing the toolkit's changes to containerd."
            )
            if subject.values.is_at_least("26.3"):
                patch = {"cdi": {"enabled": True, "nriPluginEnabled": True}}
                yield set_value("cdi.nriPluginEnabled", True, message)._replace(patch=patch)
            else:
                yield Problem("chart-version", message, "Use chart 26.3 or newer, with NRI on.")
