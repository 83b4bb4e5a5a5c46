"""docs/reference.md, from the types and docstrings of the arguments."""

import ast
import inspect
import itertools
import json
from collections.abc import Iterator
from functools import partial
from inspect import get_annotations
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Required, Union, get_args, get_origin, get_type_hints

from pulumi import Output
from pydantic.fields import FieldInfo

import gpufleet
from gpufleet.arguments.secrets import VgpuLicense
from gpufleet.claudie.settings import ClaudieGpuPool, ClaudieProvider
from gpufleet.config import PoolSettings
from gpufleet.core.catalog.gpus import GPUS
from gpufleet.core.catalog.platforms import PLATFORMS
from gpufleet.core.text import listed
from gpufleet.talos.settings import TalosNode

_COLUMNS = ("Type", "Default", "Meaning")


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
    return {
        n: text for n, text in found.items() if n[0] != "_" and not text.startswith("Internal.")
    }


def _type_name(hint: Any) -> str:
    """As a Python annotation, with every Output called just that."""
    origin, parts = get_origin(hint), get_args(hint)
    if origin in (Annotated, Required):
        return _type_name(parts[0])
    if origin in (Union, UnionType):
        return " | ".join(dict.fromkeys(map(_type_name, parts)))
    if origin is Literal:
        return " | ".join(map(json.dumps, parts))
    if Output in (origin, hint):
        return "Output"
    if origin is partial or origin is None:
        return "None" if hint is NoneType else (origin or hint).__name__
    name = {"Sequence": "list", "Collection": "list", "Mapping": "dict"}.get(origin.__name__)
    inner = ", ".join("..." if part is ... else _type_name(part) for part in parts)
    return f"{name or origin.__name__}[{inner}]"


def _type_cell(hint: Any, *, is_argument: bool = False) -> str:
    name = _type_name(hint)
    # None stands for "not given" in every argument.
    return "`{}`".format(
        (name.removesuffix(" | None") if is_argument else name).replace("|", "\\|")
    )


def _arguments(schema: Any) -> Iterator[tuple[str, str, str, str]]:
    hints = get_type_hints(schema, include_extras=True)
    described = _attributes(schema)
    for name in sorted(described, key=lambda name: name not in schema.__required_keys__):
        fields = [item for item in get_args(hints[name]) if isinstance(item, FieldInfo)]
        value = fields[-1].default if fields and not fields[-1].is_required() else None
        default = "" if value in (None, [], {}) else f"`{json.dumps(value)}`"
        if name in schema.__required_keys__:
            default = "required"
        yield f"`{name}`", _type_cell(hints[name], is_argument=True), default, described[name]


def _component(cls: Any) -> Iterator[str]:
    (schema,) = get_args(get_type_hints(cls.__init__)["args"])
    yield f"## {cls.__name__}"
    yield _one_line(cls.__doc__)
    yield _table(("Argument", *_COLUMNS), _arguments(schema))
    hints = {k: v for base in reversed(_ancestors(cls)) for k, v in get_annotations(base).items()}
    rows = ((f"`{name}`", _type_cell(hints[name]), text) for name, text in _attributes(cls).items())
    yield _table(("Attribute", "Type", "Meaning"), rows)


def blocks() -> Iterator[str]:
    yield "# Reference"
    yield (
        "Every component takes a name, `opts` and keyword arguments. An argument may be an "
        "Output only where its type says so, and `None` always means the default. A stack file "
        "uses the same names, as [stacks.md](stacks.md) shows. For a setting that is not here, "
        "use a [transform](transforms.md)."
    )
    exported = [getattr(gpufleet, name) for name in gpufleet.__all__]
    for cls in exported:
        if hasattr(cls, "register_outputs"):
            yield from _component(cls)
    for schema in (ClaudieProvider, ClaudieGpuPool, TalosNode, VgpuLicense):
        yield f"## {schema.__name__}"
        yield _table(("Setting", *_COLUMNS), _arguments(schema))
    yield "## Pool"
    yield f"`Pool(name, platform, ...)`. {gpufleet.Pool.__doc__}"
    yield _table(("Argument", *_COLUMNS), _arguments(PoolSettings))
    yield (
        "A pool has the attributes `node_selector`, `tolerations`, `resource_name`, "
        "`count_per_node` and `description` as a pool component does, and `node_labels`, which "
        "holds every label that its nodes must have."
    )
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
