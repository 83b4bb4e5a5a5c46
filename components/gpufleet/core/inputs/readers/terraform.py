"""Reads the `helm_release` resources in a Terraform file."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from gpufleet.core import yaml_text
from gpufleet.core.helm_yaml import Place
from gpufleet.core.inputs import set_syntax, templates
from gpufleet.core.inputs.files import Files, beside, folder_of, is_file
from gpufleet.core.inputs.layers import place_in
from gpufleet.core.inputs.readers.hcl import Block, Encoded, Module, Scope, Text, parse_file
from gpufleet.core.inputs.readers.local_chart import chart_in
from gpufleet.core.inputs.release import Release
from gpufleet.core.values import Placeholder

# The provider applies these in this order.
_SETTERS = ("set", "set_list", "set_sensitive", "set_wo")
_SECRET_SETTERS = ("set_sensitive", "set_wo")


def read(file: str, text: str, files: Files) -> Iterator[Release]:
    top = parse_file(file, text)
    module = Module(top, files)
    for block in (b for b in top.blocks if b.labels[:2] == ("resource", "helm_release")):
        for variant, scope in _instances(block, module):
            if release := _with_chart(block, module, scope, files):
                release.variant = variant
                with release.keeping_faults():
                    _add_values(release, block, module, scope)
                for override in _overrides_of(block, files):
                    release.add_gap(f"the file {override}", Place(override))
                release.sources += module.read_files
                module.read_files.clear()
                yield release


def _overrides_of(block: Block, files: Files) -> Iterator[str]:
    heading = re.compile(rf'"helm_release"\s+"{re.escape(block.labels[-1])}"')
    for path in sorted(Path(folder_of(block.place.file)).glob("*override.tf")):
        is_other = path.name != Path(block.place.file).name and is_file(str(path))
        if is_other and (not files.is_inside(str(path)) or heading.search(files.text(str(path)))):
            yield str(path)


def _attribute(block: Block, name: str, module: Module, scope: Scope, **how: bool) -> Any:
    found = block.attributes.get(name)
    return module.value(found[0], scope, **how) if found else None


def _turns_of(items: Any) -> list[dict[str, Any]] | None:
    """Lists the `key` and `value` of each item of a `for_each`. None if they are not known."""
    if isinstance(items, Mapping):
        return [{"key": key, "value": value} for key, value in items.items()]
    return [{"key": it, "value": it} for it in items] if isinstance(items, list) else None


def _instances(block: Block, module: Module) -> list[tuple[str | None, Scope]]:
    turns = _turns_of(_attribute(block, "for_each", module, {}))
    return [(str(turn["key"]), {"each": turn}) for turn in turns] if turns else [(None, {})]


def _with_chart(block: Block, module: Module, scope: Scope, files: Files) -> Release | None:
    chart, repository, name, version = (
        _attribute(block, key, module, scope, uses_defaults=True)
        for key in ("chart", "repository", "name", "version")
    )
    local = None if repository else chart_in(files, beside(block.place.file, str(chart)))
    if not (
        local or files.is_sought(name if isinstance(chart, Placeholder) else chart, repository)
    ):
        return None
    release = Release(files, block.place, template_syntax=templates.ACTION_OR_VARIABLE)
    release.note_name(name)
    place = block.attributes["version"][1] if version else block.place
    release.note_version(version)
    if release.chart_version and version != (given := _attribute(block, "version", module, scope)):
        release.remark(place, f"The chart's version, {version}, is the default of a variable.")
        release.version_expression = repr(given)
    if local:
        local.add_to(release)
    if _attribute(block, "count", module, scope) == 0:
        release.off = "count is 0"
    return release


def _add_values(release: Release, block: Block, module: Module, scope: Scope) -> None:
    attributes = block.attributes
    if _attribute(block, "reuse_values", module, scope) is True:
        release.add_gap("the installed Helm release", attributes["reuse_values"][1])
    place = attributes["values"][1] if "values" in attributes else block.place
    values = _attribute(block, "values", module, scope)
    for item in values if isinstance(values, list) else [values]:
        if isinstance(item, Encoded):
            release.add_values(item.value, place)
        elif isinstance(item, str):
            release.add_text(item, item.place if isinstance(item, Text) else place)
        else:
            release.add_values(item, place)
    for key in _SETTERS:
        for setting, at in _settings(block, key, module, scope):
            if not isinstance(setting, Mapping):
                release.add_gap(f"an expression in {key}", at)
                continue
            value, at = setting.get("value"), place_in(setting, "name", at)
            if key in _SECRET_SETTERS:
                value = Placeholder("<sensitive>")
            elif setting.get("type") == "literal" and not release.is_unknown(value):
                value = _literal(value)
            convert = str if setting.get("type") == "string" else set_syntax.typed
            release.add_parameter(setting.get("name"), value, at, convert=convert)
    renderers = [inner.place for inner in block.blocks if inner.labels == ("postrender",)]
    for at in renderers or [attributes[key][1] for key in attributes.keys() & {"postrender"}]:
        release.pass_over_patch(at, "postrender", "")


def _literal(value: Any) -> Any:
    """Reads a value of type `literal` as YAML, as the provider does. It may be a whole list."""
    try:
        return next(iter(yaml_text.load_all(str(value))), "")
    except yaml.YAMLError:
        return Placeholder("<a literal>")


def _settings(block: Block, key: str, module: Module, scope: Scope) -> Iterator[tuple[Any, Place]]:
    """Yields the entries of `set` or the like: blocks in provider version 2, and a list in 3."""

    def fields(inner: Block, within: Scope) -> dict[str, Any]:
        return {name: _attribute(inner, name, module, within) for name in inner.attributes}

    if key in block.attributes:
        listed = _attribute(block, key, module, scope)
        items = listed if isinstance(listed, list) else [listed] if listed else []
        yield from ((item, block.attributes[key][1]) for item in items)
    for inner in block.blocks:
        if inner.labels == (key,):
            yield fields(inner, scope), inner.place
        elif inner.labels == ("dynamic", key):
            turns = _turns_of(_attribute(inner, "for_each", module, scope))
            if turns is None or "iterator" in inner.attributes:
                yield None, inner.place
                continue
            for content in inner.blocks:
                yield from ((fields(content, {**scope, key: t}), content.place) for t in turns)
