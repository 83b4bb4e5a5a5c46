"""docs/reference.md, from the types and docstrings of the arguments."""

import ast
import inspect
import itertools
import json
import re
from collections.abc import Iterator
from typing import Any, get_args, get_type_hints

from pydantic.fields import FieldInfo

import gpufleet
from gpufleet.arguments.secrets import VgpuLicense
from gpufleet.claudie.settings import ClaudieGpuPool, ClaudieProvider
from gpufleet.core.catalog.gpus import GPUS
from gpufleet.core.catalog.platforms import PLATFORMS
from gpufleet.core.text import listed
from gpufleet.talos.settings import TalosNode


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _table(headers: tuple[str, ...], rows: Iterator[tuple[object, ...]]) -> str:
    lines = [headers, ("---",) * len(headers), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def _ancestors(cls: Any) -> list[Any]:
    bases = getattr(cls, "__orig_bases__", cls.__bases__)
    ours = [base for base in bases if base.__module__.startswith("gpufleet")]
    return [cls, *(ancestor for base in ours for ancestor in _ancestors(base))]


def _attributes(cls: type) -> dict[str, str]:
    """Each public attribute of the class and its bases, with the docstring under it."""
    found: dict[str, str] = {}
    for ancestor in _ancestors(cls):
        body = ast.parse(inspect.getsource(ancestor)).body[0].body  # type: ignore[attr-defined]
        for node, after in itertools.pairwise([*body, None]):
            if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
                text = ast.literal_eval(after.value) if isinstance(after, ast.Expr) else ""
                found.setdefault(node.target.id, _one_line(text))
    return {name: text for name, text in found.items() if not name.startswith("_")}


def _arguments(schema: Any) -> Iterator[tuple[str, str, str]]:
    hints = get_type_hints(schema, include_extras=True)
    described = _attributes(schema)
    for name in sorted(described, key=lambda name: name not in schema.__required_keys__):
        fields = [item for item in get_args(hints[name]) if isinstance(item, FieldInfo)]
        if name in schema.__required_keys__:
            default = "required"
        else:
            value = fields[-1].default
            default = "" if value in (None, [], {}) else f"`{json.dumps(value)}`"
        yield f"`{name}`", default, described[name]


def _component(cls: Any) -> Iterator[str]:
    (schema,) = get_args(get_type_hints(cls.__init__)["args"])
    yield f"## {cls.__name__}"
    yield _one_line(cls.__doc__)
    yield _table(("Argument", "Default", "Meaning"), _arguments(schema))
    attributes = _attributes(cls)
    yield _table(
        ("Attribute", "Meaning"), ((f"`{n}`", text) for n, text in attributes.items() if text)
    )
    if plain := [f"`{name}`" for name, text in attributes.items() if not text]:
        yield f"Also: {listed(plain)}."


def blocks() -> Iterator[str]:
    yield "# Reference"
    yield (
        "Every component takes a name, `opts` and keyword arguments. Names of clusters, subnets "
        "and the like may be Outputs; whatever decides what is created must be plain. A stack "
        "file uses the same names, as [stacks.md](stacks.md) shows."
    )
    exported = [getattr(gpufleet, name) for name in gpufleet.__all__]
    for cls in exported:
        if hasattr(cls, "register_outputs"):
            yield from _component(cls)
    for schema in (ClaudieProvider, ClaudieGpuPool, TalosNode, VgpuLicense):
        yield f"## {schema.__name__}"
        yield _table(("Setting", "Default", "Meaning"), _arguments(schema))
    yield "## Pool"
    yield f"`Pool(name, platform, ...)`. {gpufleet.Pool.__doc__}"
    described = re.findall(
        r":param (\w+): ([^\0]*?)(?=:param|\Z)", gpufleet.Pool.__init__.__doc__ or ""
    )
    yield _table(("Argument", "Meaning"), ((f"`{n}`", _one_line(text)) for n, text in described))
    yield "## Platforms"
    yield _table(
        ("Platform", "Driver", "Container toolkit", "Device plugin"),
        ((f"`{p.name}`", p.driver, p.toolkit, p.device_plugin) for p in PLATFORMS.values()),
    )
    yield "## GPUs"
    yield _table(
        ("GPU", "Architecture", "PCI IDs (10de:)", "MIG profiles"),
        (
            (f"`{g.name}`", g.architecture, listed(g.devices), listed(g.mig_profiles))
            for g in GPUS.values()
        ),
    )
