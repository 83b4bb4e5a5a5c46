"""docs/reference/components.md, from the types and docstrings of the arguments."""

import json
from collections.abc import Iterator
from functools import partial
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Required, Union, get_args, get_origin

from pulumi import Output

import gpufleet
from gpufleet.alerts.settings import AlertThresholds
from gpufleet.arguments.pools import DriverUpgrade
from gpufleet.arguments.secrets import VgpuLicense
from gpufleet.claudie.settings import ClaudieGpuPool, ClaudieProvider
from gpufleet.config import PoolSettings
from gpufleet.core.catalog.gpus import GPUS
from gpufleet.core.catalog.platforms import PLATFORMS
from gpufleet.core.text import listed
from gpufleet.quotas.settings import Team
from gpufleet.talos.settings import TalosNode
from scripts import declarations

_COLUMNS = ("Type", "Default", "Meaning")


def _table(headers: tuple[str, ...], rows: Iterator[tuple[object, ...]]) -> str:
    lines = [headers, ("---",) * len(headers), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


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
    for it in declarations.settings_of(schema):
        default = "required" if it.is_required else it.default
        yield f"`{it.name}`", _type_cell(it.hint, is_argument=True), default, it.text


def _component(cls: Any) -> Iterator[str]:
    yield f"## {cls.__name__}"
    yield declarations.one_line(cls.__doc__)
    yield _table(("Argument", *_COLUMNS), _arguments(declarations.arguments_of(cls)))
    rows = (
        (f"`{it.name}`", _type_cell(it.hint), it.text) for it in declarations.attributes_of(cls)
    )
    yield _table(("Attribute", "Type", "Meaning"), rows)


def blocks() -> Iterator[str]:
    yield "# Reference"
    yield (
        "Every component takes a name, `opts` and keyword arguments. An argument may be an "
        "Output only where its type says so, and `None` always means the default. A stack file "
        "uses the same names, as [stacks.md](stacks.md) shows. For a setting that is not here, "
        "use a [transform](transforms.md)."
    )
    for cls in declarations.components():
        yield from _component(cls)
    nested = (DriverUpgrade, ClaudieProvider, ClaudieGpuPool, TalosNode, Team)
    for schema in (*nested, VgpuLicense, AlertThresholds):
        yield f"## {schema.__name__}"
        yield _table(("Setting", *_COLUMNS), _arguments(schema))
    yield "## Pool"
    yield f"`Pool(name, platform, ...)`. {gpufleet.Pool.__doc__}"
    yield _table(("Argument", *_COLUMNS), _arguments(PoolSettings))
    yield (
        "A pool has the attributes `node_selector`, `tolerations`, `resource_name`, "
        "`count_per_node`, `gpu_claim_template`, `claim_pod_spec` and `description` as a pool "
        "component does, and `node_labels`, which holds every label that its nodes must have."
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
