"""Tells which of a user's values may be printed.

Nothing marks a secret in Helm values, and any free text may hold one. So a value is harmless only
if gpufleet knows what its place is for, and the value has the form that belongs there.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from typing import Any

from gpufleet.core.chart import harmless_text as forms
from gpufleet.core.chart.key_types import TOLERATION_FIELDS
from gpufleet.core.chart.keys import Kind, keys_of
from gpufleet.core.chart.lines import LINES
from gpufleet.core.chart.plugin_config import PluginConfig
from gpufleet.core.chart.variables import READS
from gpufleet.core.helm_yaml import BadYaml, read_documents, repeats_in
from gpufleet.core.patterns import regex
from gpufleet.core.secret_texts import Secrets
from gpufleet.core.values import Opaque, Placeholder, all_leaves, as_text, leaves, lookup

Place = tuple[str | int, ...]
"""A path into the values, with a number for an item of a list."""
_Found = Iterator[tuple[Place, Any]]
_Test = Callable[[str], bool]

_VARIABLES = {
    *(name for names in READS.values() for name in names if not forms.names_a_secret(name)),
    *("NVIDIA_VISIBLE_DEVICES", "NVIDIA_DRIVER_CAPABILITIES", "NVIDIA_MIG_MONITOR_DEVICES"),
    *("NVIDIA_MIG_CONFIG_DEVICES", "LD_LIBRARY_PATH", "PATH", "TZ", "LOG_LEVEL", "GOMEMLIMIT"),
    "CC_CAPABLE_DEVICE_IDS",
}
_ANNOTATIONS = regex(
    r"(prometheus\.io|argocd\.argoproj\.io|helm\.sh|linkerd\.io|sidecar\.istio\.io)/[\w-]+"
    r"|openshift\.io/scc"
)
_PLUGIN_FIELDS = ("devices", "rename", "resources")
"""The device plugin accepts these beside the keys that it acts on."""
_MIG_FIELDS = {"devices", "device-filter", "mig-enabled", "mig-devices"}

# All that lies below these fields is a name, a selector or a quantity.
_NAMES_ANYWHERE = {"nodeSelector", "affinity", "imagePullSecrets", "valueFrom"}
_NAMES_IN_THE_CHART = {
    *("resources", "additionalLabels", "featureGates", "securityContext", "podSecurityContext"),
    *("serviceAccount", "updateStrategy", "podDisruptionBudget", "networkPolicy", "sources"),
    *("core", "extraLabelNs", "denyLabelNs", "resyncPeriod", "priorityClassName"),
    *("dnsPolicy", "kubeletStateDir", "updateInterval", "watchNamespace"),
    *("artifactsDir", "runtimeClasses"),
}
_KINDS_OF_NAMES = {
    *("Namespace", "ServiceAccount", "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"),
    *("ResourceQuota", "LimitRange", "PriorityClass", "RuntimeClass", "NetworkPolicy", "Service"),
    *("PodDisruptionBudget", "NodeFeatureRule"),
}
_IDENTITY = (("apiVersion",), ("kind",), ("metadata", "name"), ("metadata", "namespace"))
_REFERENCE = regex(r"\$\{[\w.]+\}|\{\{[\s\w.$-]+\}\}|<[\w .-]+>|\[(hidden|secret)]")
"""How a value that is not known here is written, such as `${NAME}`."""


def hidden_values(value: Any, place: Place = (), owner: Any = None) -> _Found:
    """Each value that is not known to be harmless, with its place.

    A mapping comes whole if one of its keys is not a plain name, since a key can be a secret too.

    :param owner: The kind of the object that the value is in, for one of `extraObjects`.
    """
    if isinstance(value, Mapping) and not all(forms.is_key(str(key)) for key in value):
        yield place, value
    elif isinstance(value, Mapping | list):
        if place[:-1] == ("extraObjects",):
            owner = str(lookup(value, "kind"))
        for step, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            if isinstance(item, Mapping | list):
                yield from hidden_values(item, (*place, step), owner)
            elif not _is_harmless(item, (*place, step), value, owner):
                yield (*place, step), item


def is_harmless(values: Mapping[str, Any]) -> bool:
    return next(hidden_values(values), None) is None


def secrets_of(values: Mapping[str, Any], objects: Iterable[Mapping[str, Any]] = ()) -> Secrets:
    """The texts that a message about these values and objects must not quote.

    Plain words and paths are left out. A message may use the same ones for its own reasons.
    """
    # No rule quotes an object's status, or the metadata that the API server adds.
    stated = [{key: it.get(key) for key in ("kind", "spec", "data")} for it in objects]
    return Secrets([*_unquotable(values), *_unquotable({"extraObjects": stated})])


def _unquotable(values: Mapping[str, Any], above: Place = ()) -> Iterator[str]:
    for place, value in hidden_values(values, above):
        if isinstance(value, Mapping):
            plain = {key: item for key, item in value.items() if forms.is_key(str(key))}
            yield from _unquotable(plain, place)
            for key in value.keys() - plain.keys():
                yield from _unquotable_in_key(str(key))
                yield from _unquotable({"unknown": value[key]})
        elif isinstance(value, str | Placeholder) and not _is_setting(text := str(value)):
            # A rule may quote one item of a list, or the host of a repository.
            parts = (part for part in re.split("[,/=]", text) if not part.strip().isalpha())
            yield from (text, *(part for part in parts if not forms.is_words(part)))


def _unquotable_in_key(key: str) -> Iterator[str]:
    """A slip such as `{NAME=value}` makes a value part of a key."""
    if (slip := re.match(r"[\w./-]+([=: ]([^:].*))", key)) and not forms.is_trivial(slip[2]):
        yield slip[1]
    if forms.has_random_word(key):
        yield key


def _is_harmless(value: Any, place: Place, holder: Any, owner: str | None) -> bool:
    if value is None or isinstance(value, bool):
        return True
    if isinstance(value, Opaque) and _REFERENCE.fullmatch(str(value)):
        return True
    text = str(as_text(value))
    if owner is not None:
        return _is_harmless_in_object(text, place[2:], holder, owner)
    if place[:-1] == ("extraObjects",):
        return _is_harmless_manifest(text)
    if forms.is_trivial(text):
        return True
    if test := _test_anywhere(place, holder):
        return test(text)
    return _test_in_chart(place)(text) or (type(value) in (int, float) and bool(_key_at(place)))


def _never(_: str) -> bool:
    return False


def _fields(place: Place) -> list[str]:
    return [step for step in place if isinstance(step, str)]


def _test_anywhere(place: Place, holder: Any) -> _Test | None:
    """The test for a field that means the same in the chart's values and in any object."""
    *_, parent, field = "", "", *_fields(place)
    if parent in ("env", "extraEnvs"):
        name = lookup(holder, "name")
        return {"name": forms.is_key, "value": _test_of_variable(str(name))}.get(field, _never)
    if field in ("args", "extraArgs") and isinstance(index := place[-1], int):
        return lambda text: _is_harmless_argument(text, str(holder[index - 1]) if index else "")
    if parent == "tolerations":
        return forms.is_name if place[-1] in TOLERATION_FIELDS else _never
    if parent.lower().endswith("annotations"):
        if field.startswith("checksum/"):
            return lambda text: bool(re.fullmatch("[0-9a-f]{40}|[0-9a-f]{64}", text))
        return forms.is_words if _ANNOTATIONS.fullmatch(field) else _never
    if parent == "labels":
        return _never if forms.names_a_secret(field) else forms.is_words
    return forms.is_name if _NAMES_ANYWHERE.intersection(_fields(place)) else None


def _test_of_variable(name: str) -> _Test:
    if name.upper() in ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"):
        return forms.is_proxy
    if name.upper() == "NO_PROXY":
        return lambda text: all(forms.is_name(it.strip()) for it in text.split(",") if it.strip())
    return _is_setting if name in _VARIABLES else _never


def _is_setting(text: str) -> bool:
    return forms.is_words(text) or forms.is_path(re.sub("^(file=|unix://)", "", text))


def _is_harmless_argument(text: str, previous: str) -> bool:
    """Any flag may be printed, but only a known flag's value."""
    flag, _, value = text.partition("=") if text.startswith("-") else (previous, "", text)
    is_flag = re.fullmatch(r"-[a-zA-Z]|--[a-z]+|--?[a-z]+(-[a-z]+)+", flag)
    # The operands name each flag after its variable. The exporter's short ones are common.
    ending = "_" + flag.lstrip("-").upper().replace("-", "_")
    is_known = flag in ("-f", "-c") or any(f"_{name}".endswith(ending) for name in _VARIABLES)
    return bool(is_flag) and (forms.is_trivial(value) or (is_known and _is_setting(value)))


@cache
def _kinds() -> dict[Place, Kind]:
    keys = (item for line in LINES for item in keys_of(line).items())
    return {tuple(path.split(".")): key.kind for path, key in keys}


def _key_at(place: Place) -> Place:
    """The chart's key that holds the place. Empty if the chart has none."""
    starts = (place[:end] for end in range(len(place), 0, -1))
    key = next((start for start in starts if start in _kinds()), ())
    is_free = key[-1:] == ("global",) or any(map(forms.names_a_secret, _fields(place[len(key) :])))
    return () if is_free else key


def _test_in_chart(place: Place) -> _Test:
    if not (key := _key_at(place)):
        return _never
    kind, below = _kinds()[key], _fields(place[len(key) :])
    if key[-2:] == ("config", "data"):
        return _is_harmless_file
    if key[-1] in ("relabelings", "podLabelAllowlistRegex"):
        return forms.is_words
    if _NAMES_IN_THE_CHART.intersection([*_fields(key), *below]):
        return forms.is_name
    if key[-1] in ("repository", "image", "version", "tag") and place == key:
        return forms.is_image
    if kind in (Kind.TEXT, Kind.SCALAR) and place == key:
        return lambda text: forms.is_name(text) or forms.is_words(text)
    is_single = kind in (Kind.INT, Kind.DURATION, Kind.ANY) and not below
    return forms.is_words if is_single else _never


def _is_harmless_in_object(text: str, place: Place, holder: Any, kind: str) -> bool:
    if place in _IDENTITY or place == ("type",):
        return forms.is_name(text)
    if kind == "Secret" and place[0] != "metadata":
        return not text
    if forms.is_trivial(text):
        return True
    if kind == "ConfigMap" and place[0] == "data":
        return _is_harmless_file(text)
    if test := _test_anywhere(place, holder):
        return test(text)
    if kind == "NVIDIADriver" and place[0] == "spec":
        # Its fields are the chart's `driver` section, with the sidecars' sections inside it.
        return any(_test_in_chart(it)(text) for it in (("driver", *place[1:]), place[1:]))
    return kind in _KINDS_OF_NAMES and forms.is_name(text)


def _documents(text: str) -> list[Any] | None:
    """None unless the documents show all that the text holds, apart from harmless comments."""
    comments = re.compile(r"(?:^|\s)#.*")
    has_tag_or_anchor = re.search(r"(?m)(^|[\s\[{,])[!&%]", comments.sub("", text))
    if has_tag_or_anchor or not all(map(forms.is_words, comments.findall(text))):
        return None
    try:
        documents = read_documents(text)
    except BadYaml:
        return None
    return None if any(repeats_in(documents)) else documents


def _is_harmless_manifest(text: str) -> bool:
    documents = _documents(text)
    if documents is None or not all(isinstance(it, Mapping) for it in documents):
        return False
    return is_harmless({"extraObjects": documents})


def _is_harmless_file(text: str) -> bool:
    """Whether it is a list of metrics, the device plugin's settings, or MIG layouts."""
    rows = [row for row in map(str.strip, text.splitlines()) if row]
    if all(re.match(r"#|(DCGM|dcgm)_\w+ *,", row) for row in rows):
        return forms.is_words(text)
    document, *others = _documents(text) or [None]
    if others or not isinstance(document, Mapping):
        return False
    if "mig-configs" in document:
        is_known = document.keys() <= {"version", "mig-configs"} and _are_layouts(document)
    else:
        unknown = (path.rpartition(".")[2] for path, _ in PluginConfig(text).ignored_keys())
        is_known = all(name in _PLUGIN_FIELDS for name in unknown)
    texts = (str(as_text(leaf)) for leaf in all_leaves(document))
    return is_known and all(map(_is_setting, texts)) and _has_plain_keys(document)


def _are_layouts(document: Mapping[str, Any]) -> bool:
    return all(
        isinstance(layout, list)
        and all(isinstance(it, Mapping) and it.keys() <= _MIG_FIELDS for it in layout)
        for _, layout in leaves({"": document["mig-configs"]})
    )


def _has_plain_keys(value: Any) -> bool:
    if isinstance(value, Mapping):
        return all(map(forms.is_key, value)) and all(map(_has_plain_keys, value.values()))
    return not isinstance(value, list) or all(map(_has_plain_keys, value))
