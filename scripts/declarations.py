"""The components' arguments and attributes, as the reference and the package schema show them."""

import ast
import inspect
import itertools
import json
from typing import Any, NamedTuple, get_args, get_type_hints

from pydantic.fields import FieldInfo

import gpufleet


class Declaration(NamedTuple):
    name: str
    hint: Any
    text: str
    """The docstring under it, on one line."""
    owner: type
    """The class that declares it."""
    is_required: bool = False
    default: str = ""
    """As JSON in backticks. Empty if it has none worth showing."""


def components() -> list[Any]:
    exported = (getattr(gpufleet, name) for name in gpufleet.__all__)
    return [cls for cls in exported if hasattr(cls, "register_outputs")]


def arguments_of(component: Any) -> Any:
    """The TypedDict of its keyword arguments."""
    (schema,) = get_args(get_type_hints(component.__init__)["args"])
    return schema


def settings_of(schema: Any) -> list[Declaration]:
    """The keys of a TypedDict, with the required ones first."""
    found = []
    for it in _declared(schema, get_type_hints(schema, include_extras=True)):
        fields = [item for item in get_args(it.hint) if isinstance(item, FieldInfo)]
        value = fields[-1].default if fields and not fields[-1].is_required() else None
        default = "" if value in (None, [], {}) else f"`{json.dumps(value)}`"
        found.append(it._replace(is_required=it.name in schema.__required_keys__, default=default))
    return sorted(found, key=lambda it: not it.is_required)


def attributes_of(cls: type) -> list[Declaration]:
    bases = reversed(_ancestors(cls))
    return _declared(cls, {k: v for it in bases for k, v in inspect.get_annotations(it).items()})


def one_line(text: str) -> str:
    return " ".join(text.split())


def _ancestors(cls: Any) -> list[Any]:
    bases = getattr(cls, "__orig_bases__", cls.__bases__)
    ours = [base for base in bases if base.__module__.startswith("gpufleet")]
    return [cls, *(ancestor for base in ours for ancestor in _ancestors(base))]


def _declared(cls: type, hints: dict[str, Any]) -> list[Declaration]:
    """Each public name that the class or one of its bases annotates."""
    found: dict[str, tuple[str, type]] = {}
    for ancestor in _ancestors(cls):
        body = ast.parse(inspect.getsource(ancestor)).body[0].body  # type: ignore[attr-defined]
        for node, after in itertools.pairwise([*body, None]):
            if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
                text = ast.literal_eval(after.value) if isinstance(after, ast.Expr) else ""
                found.setdefault(node.target.id, (one_line(text), ancestor))
    return [
        Declaration(name, hints[name], text, owner)
        for name, (text, owner) in found.items()
        if name[0] != "_" and not text.startswith("Internal.")
    ]
