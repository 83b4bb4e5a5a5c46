"""One entry of the device plugin's ConfigMap: what it shares, and what is wrong with it."""

from collections.abc import Iterator, Mapping
from typing import Any

from gpufleet.core.chart.harmless_text import is_words
from gpufleet.core.helm_yaml import BadYaml, read_documents
from gpufleet.core.text import described, nearest
from gpufleet.core.values import lookup, mappings_in

METHODS = ("timeSlicing", "mps")


def _named(names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split())


_METHOD = {
    **_named("renameByDefault failRequestsGreaterThanOne"),
    "resources": _named("name replicas"),
}
_KEYS = {
    "version": None,
    "flags": {
        **_named(
            "migStrategy failOnInitError mpsRoot nvidiaDriverRoot nvidiaDevRoot gdrcopyEnabled "
            "gdsEnabled mofedEnabled useNodeFeatureAPI deviceDiscoveryStrategy"
        ),
        "plugin": _named(
            "passDeviceSpecs deviceListStrategy deviceIDStrategy cdiAnnotationPrefix nvidiaCTKPath "
            "containerDriverRoot sharedDevicesAllocationPolicy"
        ),
        "gfd": _named("oneshot noTimestamp sleepInterval outputFile machineTypeFile"),
    },
    "sharing": dict.fromkeys(METHODS, _METHOD),
    "imex": _named("channelIDs required"),
}


def _paths(keys: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for name, below in keys.items():
        yield prefix + name
        yield from _paths(below or {}, f"{prefix}{name}.")


class PluginConfig:
    def __init__(self, text: str) -> None:
        self._unreadable = None
        self._settings: Any
        try:
            self._settings = next(iter(read_documents(text)), {})
        except BadYaml as error:
            self._settings = {}
            self._unreadable = f"is not YAML (its line {error.line}: {error.reason})"

    def flag(self, path: str) -> Any:
        return lookup(self._settings, f"flags.{path}")

    def resources(self, method: str) -> list[Mapping[str, Any]]:
        return mappings_in(lookup(self._settings, f"sharing.{method}.resources"))

    def allows_several(self, method: str) -> bool:
        """Whether the entry says outright that a container may ask for several replicas."""
        return lookup(self._settings, f"sharing.{method}.failRequestsGreaterThanOne") is False

    def mistakes(self) -> Iterator[tuple[str, str]]:
        """What stops the plugin from starting, each with its fix."""
        settings = self._settings
        if self._unreadable or not isinstance(settings, Mapping):
            yield self._unreadable or "is not a mapping", "Give a YAML document with `version: v1`."
            return
        if settings.get("version") not in (None, "", "v1"):
            yield f"has the version {_quoted(settings['version'])}", "Use `version: v1`."
        for method in METHODS:
            section = lookup(settings, f"sharing.{method}")
            if section is not None and not self.resources(method):
                yield f"lists no resources under {method}", "List entries of name and replicas."
            for switch in ("renameByDefault", "failRequestsGreaterThanOne"):
                if not isinstance(lookup(section, switch), bool | None):
                    yield f"has a {switch} that is not a boolean", "Write true or false, unquoted."
            for resource in self.resources(method):
                yield from _resource_mistakes(resource)
        if all(self.resources(method) for method in METHODS):
            yield "has both timeSlicing and mps, which exclude each other", "Keep one."

    def ignored_keys(self) -> Iterator[tuple[str, str | None]]:
        """Each key that the plugin does not read, with the one that was probably meant."""
        for path in _unknown(self._settings, _KEYS, ""):
            parent, _, name = path.rpartition(".")
            method = next((method for method in METHODS if self.resources(method)), METHODS[0])
            homes = sorted(_paths(_KEYS), key=lambda known: method not in known)
            same_name = [home for home in homes if home.rpartition(".")[2] == name]
            siblings = {h.rpartition(".")[2]: h for h in homes if h.rpartition(".")[0] == parent}
            near = siblings.get(nearest(name, siblings, cutoff=0.75) or "")
            yield path, near or (same_name[0] if same_name else None)


def _quoted(value: Any) -> str:
    return repr(value) if isinstance(value, str) and is_words(value) else described(value)


def _resource_mistakes(resource: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    name, replicas = resource.get("name"), resource.get("replicas")
    if not isinstance(name, str) or not name.removeprefix("nvidia.com/").startswith(
        ("gpu", "mig-")
    ):
        fix = "Name nvidia.com/gpu or a MIG resource."
        yield f"shares {_quoted(name)}, which the plugin does not offer", fix
    if type(replicas) is not int or replicas < 2:
        yield f"has replicas of {described(replicas)}", "Give a whole number from 2 up, unquoted."


def _unknown(value: Any, keys: Mapping[str, Any], prefix: str) -> Iterator[str]:
    for section in mappings_in(value if isinstance(value, list) else [value]):
        for name, below in section.items():
            if name not in keys:
                yield f"{prefix}{name}"
            elif keys[name]:
                yield from _unknown(below, keys[name], f"{prefix}{name}.")
