"""Reads a helmfile."""

import glob
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from gpufleet.core.helm_yaml import Located
from gpufleet.core.inputs import set_syntax
from gpufleet.core.inputs.files import Files, beside
from gpufleet.core.inputs.layers import among_parameters, place_in
from gpufleet.core.inputs.neighbours import Context
from gpufleet.core.inputs.readers.local_chart import chart_in
from gpufleet.core.inputs.release import Release
from gpufleet.core.inputs.templates import with_text_changed
from gpufleet.core.secret_texts import short_address
from gpufleet.core.values import Placeholder, lookup, mappings_in, texts_in

_PATCHES = ("strategicMergePatches", "jsonPatches", "transformers", "postRenderer")
_SETTERS: Mapping[str, Callable[[str], Any]] = {
    "setTemplate": set_syntax.typed,
    "set": set_syntax.typed,
    "setString": str,
}
_MOST_INHERITED = 20
_ENVIRONMENT = "Environment.Name"


def is_helmfile(document: Located) -> bool:
    entries = mappings_in(document.get("releases"))
    has_bases = "bases" in document and "helmfile" in document.start.file
    has_sections = has_bases or document.keys() & {"helmfiles", "helmDefaults"}
    return bool(has_sections or any(entry.keys() & {"chart", "inherit"} for entry in entries))


def read(helmfile: Located, context: Context) -> Iterator[Release]:
    """Yields a Helm release for each entry, and for each environment with its own values file."""
    file, repositories = helmfile.start.file, mappings_in(helmfile.get("repositories"))
    addresses = {str(entry.get("name")): entry.get("url") for entry in repositories}
    for written in mappings_in(helmfile.get("releases")):
        missing: list[str] = []
        entry = _inherited(written, helmfile.get("templates"), [], missing)
        for key in ("name", "namespace"):
            entry = _filled(entry, f"Release.{key.title()}", entry.get(key))
        chart = str(entry.get("chart"))
        local = chart_in(context.files, beside(file, chart))
        if not (local or context.files.is_sought(chart, addresses.get(chart.partition("/")[0]))):
            continue
        for environment in _environments(entry, context.files) or [""]:
            release = Release(context.files, entry.start, variant=environment or None)
            release.note_name(entry.get("name"))
            release.require_fixed_keys(written)
            release.note_version(entry.get("version"))
            if local:
                local.add_to(release)
            for name in missing:
                release.add_gap(f"helmfile's template {name}", entry.start)
            _add_values(release, _filled(entry, _ENVIRONMENT, environment))
            if entry.get("installed") is False:
                release.off = "installed is false"
            for key in (key for key in _PATCHES if entry.get(key)):
                release.pass_over_patch(entry.places[key], key, entry[key])
            yield release


def _environments(entry: Located, files: Files) -> list[str]:
    """Lists the environments that have a values file. If any are declared, only those count."""
    file, paths = entry.start.file, texts_in(entry.get("values"))
    names: set[str] = set()
    for path in paths:
        parts = _expression(_ENVIRONMENT).split(beside(file, path))
        if len(parts) == 2 and "\0" not in path:
            found = glob.glob("*".join(map(glob.escape, parts)))  # noqa: PTH207
            others = set(filter(files.is_inside, found)) - {beside(file, other) for other in paths}
            names |= {it.removeprefix(parts[0]).removesuffix(parts[1]) for it in others}
    sections = (lookup(it, "environments") for it in files.parsed(file).documents)
    declared = {name for section in sections if isinstance(section, Mapping) for name in section}
    return sorted(names & {*declared, "default"} if declared else names)


def _inherited(entry: Any, known: Any, used: list[str], missing: list[str]) -> Located:
    """Merges an entry over the templates that it inherits. Lists are joined, not replaced."""
    merged = Located(entry.start)
    sources: list[tuple[Located, Any]] = []
    for parent in mappings_in(entry.get("inherit")):
        name = str(parent.get("template"))
        template = known.get(name) if isinstance(known, Mapping) else None
        if isinstance(template, Located) and len(used) < _MOST_INHERITED:
            used.append(name)
            sources.append((_inherited(template, known, used, missing), parent.get("except")))
        else:
            missing.append(name)
    for source, left_out in [*sources, (entry, None)]:
        for key, value in source.items():
            if not (isinstance(left_out, list) and key in left_out):
                is_added = isinstance(value, list) and isinstance(merged.get(key), list)
                merged.put(key, merged[key] + value if is_added else value, source.places[key])
    return merged


def _expression(field: str) -> re.Pattern[str]:
    """Matches `{{ .field }}`, and also its quoted form, which helmfile renders in a later pass."""
    plain = rf"\{{\{{ ?\.{re.escape(field)} ?\}}\}}"
    return re.compile(rf"\{{\{{ ?`{plain}` ?\}}\}}|{plain}")


def _filled(entry: Located, field: str, value: Any) -> Located:
    """Replaces `{{ .field }}` throughout the entry, if the value is plain text."""
    if not (isinstance(value, str) and 0 < len(value) < 254 and "{{" not in value):
        return entry
    pattern = _expression(field)
    result: Located = with_text_changed(entry, lambda text: pattern.sub(lambda _: value, text))
    return result


def _add_values(release: Release, entry: Located) -> None:
    may_be_missing = entry.get("missingFileHandler") not in (None, "Error")
    for key in ("valuesTemplate", "values"):
        place = place_in(entry, key, release.place)
        for item in release.list_at(entry, key):
            if not isinstance(item, str):
                release.add_values(item, getattr(item, "start", place), _as_last_item)
                continue
            path = beside(release.place.file, item)
            matches = sorted(glob.glob(path)) if "\0" not in path else []  # noqa: PTH207
            for file in matches:
                release.add_file_or_gap(file, item, place)
            if not matches and (release.is_unknown(item) or not may_be_missing):
                release.add_file_or_gap(None, item, place)
    if not release.layers:
        release.add_values(None, release.place, _as_last_item)
    for item in release.list_at(entry, "secrets"):
        is_file = isinstance(item, str)
        what = f"the encrypted file {short_address(item)}" if is_file else "the secrets"
        release.add_gap(what, entry.places["secrets"])
    for key, convert in _SETTERS.items():
        settings = mappings_in(release.list_at(entry, key))
        for setting in settings:
            place, form = place_in(setting, "name", release.place), among_parameters(key, settings)
            release.add_parameter(setting.get("name"), _value_of(setting), place, form, convert)


def _as_last_item(patch: Mapping[str, Any]) -> dict[str, Any]:
    return {"values": [patch]}


def _value_of(setting: Mapping[str, Any]) -> Any:
    value = lookup(setting, "values") or setting.get("value")
    if setting.get("file") or str(value).startswith("ref+"):
        return Placeholder("<a file or a secret>")
    is_plain_text = isinstance(value, str) and "{{" not in value
    return re.sub(r"[,{}]", r"\\\g<0>", str(value)) if is_plain_text else value
