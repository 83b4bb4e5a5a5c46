"""The operator's toolkit can find the container runtime, and its changes last."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from gpufleet.core.catalog.platforms import PLATFORMS, Platform
from gpufleet.core.chart.lines import sound_chart
from gpufleet.core.chart.variables import READS
from gpufleet.core.rules.base import Violation, error, set_value, warning
from gpufleet.core.rules.subject import Site, Subject
from gpufleet.core.text import nearest
from gpufleet.core.values import Opaque, Placeholder, as_text, env_list, nested
from gpufleet.core.versions import is_before

_SOCKET, _CONFIG = "CONTAINERD_SOCKET", "CONTAINERD_CONFIG"
_DROP_IN, _SOURCE = "RUNTIME_DROP_IN_CONFIG", "RUNTIME_CONFIG_SOURCE"
_PROGRAM = "RUNTIME_EXECUTABLE_PATH"
_USUAL = {
    _SOCKET: "/run/containerd/containerd.sock",
    _CONFIG: "/etc/containerd/config.toml",
    _DROP_IN: "/etc/containerd/conf.d/99-nvidia.toml",
}
_OTHER_NAMES = {_CONFIG: "RUNTIME_CONFIG", _SOURCE: "RUNTIME_CONFIG_SOURCES"}
_SOURCES = ("command", "file")
_ON_PATH = ("/bin/", "/usr/bin/", "/usr/local/bin/")
_DROP_INS_SINCE = "25.10"


class _Wrong(NamedTuple):
    variable: str
    right: str
    message: str
    certain: bool = True


def _is_configured(subject: Subject, site: Site) -> bool:
    """Whether the toolkit edits containerd's files there. With NRI it touches none."""
    runtime = site.node.runtime or site.pool.platform.only_runtime or "containerd"
    is_containerd = runtime.startswith("containerd")
    has_toolkit = bool(site.operand("container-toolkit"))
    return is_containerd and has_toolkit and not subject.values.on("cdi.nriPluginEnabled")


def _paths_of(platform: Platform) -> Mapping[str, str]:
    return {**platform.runtime_paths, **platform.toolkit_env}


def _given(subject: Subject, variable: str) -> str | None:
    env = subject.values.env("toolkit")
    value = env.get(variable) or env.get(_OTHER_NAMES.get(variable, variable))
    return str(value).replace("/var/run/", "/run/") if value else None


def _has_drop_ins(subject: Subject) -> bool:
    """Older charts edit the configuration itself, so other paths and sources are right for them."""
    return not is_before(subject.values.version, _DROP_INS_SINCE)


def corrected_env(subject: Subject) -> list[dict[str, Any]]:
    """A list replaces the one before it, so each fix carries every correction."""
    given, renamed = subject.values.env("toolkit"), _misspelt(subject)
    env = {renamed[name]: value for name, value in given.items() if name in renamed}
    env |= {name: value for name, value in given.items() if name not in renamed}
    for site in filter(partial(_is_configured, subject), subject.sites):
        for find in (_wrong_socket, _wrong_paths, _wrong_program, _wrong_source):
            for wrong in find(subject, site):
                if not isinstance(given.get(wrong.variable), Placeholder):
                    env[wrong.variable] = wrong.right
    return env_list({name: as_text(value) for name, value in env.items()})


def _violations(
    subject: Subject, site: Site, find: Callable[[Subject, Site], Iterator[_Wrong]]
) -> Iterator[Violation]:
    if not _is_configured(subject, site):
        return
    env, whole = subject.values.env("toolkit"), subject.values.get("toolkit.env")
    for variable, right, message, certain in find(subject, site):
        if not isinstance(env.get(variable), Placeholder):
            is_hidden = isinstance(env.get(variable), Opaque) or isinstance(whole, Opaque)
            fix = f"In toolkit.env, set {variable} to {right}."
            patch = nested("toolkit.env", corrected_env(subject))
            yield Violation("toolkit.env", message, fix, patch, certain and not is_hidden)


def _foreign(subject: Subject, site: Site, variable: str) -> Iterator[_Wrong]:
    """On a platform with the usual paths, any path may be right except another platform's."""
    given = _given(subject, variable)
    for platform in PLATFORMS.values():
        if given and given.removesuffix(".tmpl") == _paths_of(platform).get(variable):
            message = (
                f"{given} is where {platform.name} keeps it; {site.pool.platform.name} has none."
            )
            yield _Wrong(variable, _USUAL[variable], message)
            return


@error("wrong-runtime-socket")
def wrong_runtime_socket(subject: Subject, site: Site) -> Iterator[Violation]:
    """The toolkit signals containerd through its socket, which RKE2, k3s, k0s and MicroK8s each
    keep in a place of their own. With the wrong one the toolkit fails, and nothing else starts.

    Fix: Set `CONTAINERD_SOCKET` in `toolkit.env`, or turn `cdi.nriPluginEnabled` on.
    """
    return _violations(subject, site, _wrong_socket)


def _wrong_socket(subject: Subject, site: Site) -> Iterator[_Wrong]:
    right = _paths_of(site.pool.platform).get(_SOCKET)
    given = _given(subject, _SOCKET) or _USUAL[_SOCKET]
    if right is None:
        yield from _foreign(subject, site, _SOCKET)
    elif given != right:
        message = f"On {site.pool.platform.name}, containerd's socket is not at {given}."
        yield _Wrong(_SOCKET, right, message)


@error("wrong-runtime-config")
def wrong_runtime_config(subject: Subject, site: Site) -> Iterator[Violation]:
    """The toolkit is told to edit the wrong file. Either containerd does not read that file, or it
    is the template from which k3s and RKE2 generate their configuration, which the toolkit would
    overwrite. It is only a warning where a platform's data folder may have been moved, for the
    default path on k3s, and before chart 25.10.

    Fix: Give the platform's own paths in `toolkit.env`, or turn `cdi.nriPluginEnabled` on.
    """
    return _violations(subject, site, _wrong_paths)


def _wrong_paths(subject: Subject, site: Site) -> Iterator[_Wrong]:
    platform, is_recent = site.pool.platform, _has_drop_ins(subject)
    for variable in (_CONFIG, _DROP_IN):
        right, given = _paths_of(platform).get(variable), _given(subject, variable)
        if right is None:
            yield from _foreign(subject, site, variable)
        elif given is None:
            # RKE2's documentation asks for its socket alone.
            if variable in platform.toolkit_env or platform.nri:
                message = f"On {platform.name}, containerd does not read {_USUAL[variable]}."
                yield _Wrong(variable, right, message, is_recent and not platform.nri)
        elif given.endswith(".tmpl"):
            message = f"Writing to {given} displaces the settings of {platform.name}."
            yield _Wrong(variable, right, message, is_recent)
        elif not _is_equivalent(variable, given, right):
            message = f"On {platform.name}, {variable} should not be {given}."
            moved = right.startswith("/var/lib/") and given.endswith(right.split("/", 5)[5])
            is_foreign = any(_foreign(subject, site, variable))
            may_work = moved or (variable == _CONFIG and _is_read_whole(site, given))
            yield _Wrong(variable, right, message, is_foreign or (is_recent and not may_work))


def _is_read_whole(site: Site, path: str) -> bool:
    """Whether the file may hold all of containerd's settings, as k0s's does from 1.36."""
    platform, since = site.pool.platform, site.pool.platform.config_source_since
    is_source = platform.toolkit_env.get(_SOURCE) == f"file={path}"
    return bool(since and is_source and not is_before(site.node.kubernetes, since))


def _is_equivalent(variable: str, given: str, right: str) -> bool:
    if variable == _DROP_IN:  # Any file in the folder that containerd imports will do.
        return given.rpartition("/")[0] == right.rpartition("/")[0]
    return given == right


@error("wrong-config-source")
def wrong_config_source(subject: Subject, site: Site) -> Iterator[Violation]:
    """By default the toolkit asks the containerd binary for its settings, and writes them back.
    From GKE 1.33 that loses the CNI directory, and MicroK8s has no such binary on the host. On AKS
    it breaks containerd 2.2 and newer, and k0s refuses the result from 1.36, so there it is only a
    warning. It is also only a warning before chart 25.10. `RUNTIME_CONFIG_SOURCE` takes only the
    sources `command` and `file`.

    Fix: Set `RUNTIME_CONFIG_SOURCE` in `toolkit.env`.
    """
    return _violations(subject, site, _wrong_source)


def _wrong_source(subject: Subject, site: Site) -> Iterator[_Wrong]:
    platform, is_recent = site.pool.platform, _has_drop_ins(subject)
    right = platform.toolkit_env.get(_SOURCE)
    if is_before(site.node.kubernetes, platform.config_source_since):
        right = None
    elif _PROGRAM in platform.toolkit_env and not site.node.kubernetes:
        # Asking the platform's own program works, except on the versions that need the file.
        right = None if _given(subject, _PROGRAM) == platform.runtime_program else right
    sources = _sources(subject)
    unknown = [source for source in sources if source.partition("=")[0] not in _SOURCES]
    if unknown:
        name, equals, path = unknown[0].partition("=")
        meant = right or (nearest(name, _SOURCES) or "file") + equals + path
        message = f"{_SOURCE} takes command or file, not {unknown[0]!r}."
        yield _Wrong(_SOURCE, meant, message, is_recent)
    elif right and not (sources[0] == right or sources[0].startswith(f"{right}=")):
        message = (
            f"On {platform.name} the toolkit must read containerd's settings from its file, "
            "or it writes back settings that break the node."
        )
        yield _Wrong(_SOURCE, right, message, is_recent and platform.config_source_is_certain)
    elif other := next(filter(partial(_has_source, sources[0]), _others(platform)), None):
        message = f"{sources[0]} names a file of {other.name}, which {platform.name} does not have."
        yield _Wrong(_SOURCE, right or "file", message, certain=False)


def _sources(subject: Subject) -> list[str]:
    return [part.strip() for part in (_given(subject, _SOURCE) or "command").split(",")]


def _others(platform: Platform) -> list[Platform]:
    return [row for row in PLATFORMS.values() if row is not platform]


def _has_source(source: str, platform: Platform) -> bool:
    return "=" in source and source == platform.toolkit_env.get(_SOURCE)


@warning("wrong-runtime-program")
def wrong_runtime_program(subject: Subject, site: Site) -> Iterator[Violation]:
    """The toolkit runs `containerd` from the host's PATH to learn its settings, and reads the
    configuration file only if that fails. k0s, k3s, RKE2 and MicroK8s keep their own containerd
    elsewhere. On k0s another one, such as Docker's, is known to give settings that break the node.

    Fix: Set `RUNTIME_EXECUTABLE_PATH` in `toolkit.env`.
    """
    return _violations(subject, site, _wrong_program)


def _wrong_program(subject: Subject, site: Site) -> Iterator[_Wrong]:
    platform, given = site.pool.platform, _given(subject, _PROGRAM)
    right = platform.runtime_program
    if _sources(subject)[0] != "command" and _has_drop_ins(subject):
        return
    owners = (row for row in _others(platform) if given and given == row.runtime_program)
    if other := next(owners, None):
        message = f"{given} is the containerd of {other.name}, which {platform.name} does not have."
        yield _Wrong(_PROGRAM, right or "containerd", message)
    elif right and given and not given.endswith("/bin/containerd"):
        yield _Wrong(_PROGRAM, right, f"On {platform.name}, containerd is not at {given}.")
    elif right and (given.startswith(_ON_PATH) if given else _PROGRAM in platform.toolkit_env):
        message = f"The toolkit would ask the host's containerd, and not that of {platform.name}."
        yield _Wrong(_PROGRAM, right, message)


@warning("toolkit-variable-misspelt")
def toolkit_variable_misspelt(subject: Subject) -> Iterator[Violation]:
    """The toolkit ignores a variable that it does not know, so the default stays in force.

    Fix: Use the name that the finding gives.
    """
    for name, meant in _misspelt(subject).items():
        patch = nested("toolkit.env", corrected_env(subject))
        message = f"The toolkit ignores {name}."
        yield Violation("toolkit.env", message, f"Did you mean {meant}?", patch)


def _misspelt(subject: Subject) -> dict[str, str]:
    known = sorted(READS["toolkit"])
    unknown = (name for name in subject.values.env("toolkit") if name not in known)
    return {name: meant for name in unknown if (meant := _meant_by(name, known))}


def _meant_by(name: str, known: list[str]) -> str | None:
    """Some variables are named after the runtime and some are not, so people mix the two up."""
    general = name.replace("CONTAINERD_", "RUNTIME_", 1)
    return general if general in known else nearest(name, known, cutoff=0.9)


@error("runtime-config-overwritten")
def runtime_config_overwritten(subject: Subject, site: Site) -> Iterator[Violation]:
    """Claudie rewrites containerd's configuration on every reconciliation, which removes the
    toolkit's changes. The NRI plugin, which came with chart 26.3, needs no such change.

    Fix: Turn `cdi.nriPluginEnabled` on.
    """
    if not (site.pool.platform.rewrites_runtime_config and _is_configured(subject, site)):
        return
    message = f"{site.pool.platform.name} keeps undoing the toolkit's changes to containerd."
    if subject.values.line.has_nri:
        patch = {"cdi": {"enabled": True, "nriPluginEnabled": True}}
        yield set_value("cdi.nriPluginEnabled", True, message)._replace(patch=patch)
    else:
        fix = f"Use chart {sound_chart('26.3.0')} or newer, with NRI on."
        yield Violation("chart-version", message, fix)
