"""Evaluates the Terraform expressions that need no state or input. Others become Placeholders."""

import json
import os
import re
import textwrap
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import hcl2
from lark import LarkError, Token, Tree

from gpufleet.core import yaml_text
from gpufleet.core.helm_yaml import Located, Place
from gpufleet.core.inputs.files import (
    Files,
    Unreadable,
    folder_of,
    is_file,
    parse,
    unreadable_template,
)
from gpufleet.core.values import Placeholder, as_text, holds, shown

MAX_CHARACTERS = 500_000
_MAX_STEPS = 100_000
_UNKNOWN = "${expression}"
_TEMPLATE_PART = re.compile(r"\$\$\{|%%\{|%\{|\$\{~?((?:[^{}]|\{[^{}]*\}){0,2000}?)~?\}")
_LITERALS = {"true": True, "false": False, "null": None}

Node = Tree[Token]
Scope = Mapping[str, Any]


class Text(str):
    """The text of a file or a heredoc, together with the place where it is written."""

    place: Place


class Encoded(str):
    """The text that yamlencode or jsonencode returns, together with the value that it encodes."""

    value: Any


class Block(NamedTuple):
    labels: tuple[str, ...]
    """The block's type and then its labels, such as `("resource", "helm_release", "gpu")`."""
    body: Node
    place: Place

    @property
    def attributes(self) -> dict[str, tuple[Node, Place]]:
        found = (_parts(node) for node in _parts(self.body) if node.data == "attribute")
        return {_word(name): (value, _place(self.place.file, name)) for name, value in found}

    @property
    def blocks(self) -> Iterator["Block"]:
        for node in (node for node in _parts(self.body) if node.data == "block"):
            *labels, body = _parts(node)
            yield Block(tuple(map(_word, labels)), body, _place(self.place.file, node))


def parse_file(file: str, text: str) -> Block:
    if len(text) > MAX_CHARACTERS:
        raise Unreadable(Place(file), f"it has over {MAX_CHARACTERS:,} characters of Terraform.")
    try:
        tree = hcl2.parses_to_tree(text.replace("\r\n", "\n"))
    except LarkError as error:
        line = max(getattr(error, "line", 1), 1)
        raise Unreadable(Place(file, line), "it is not valid Terraform here.") from None
    return Block((), _parts(tree)[0], Place(file))


def _parts(node: Node) -> list[Node]:
    return [n for n in node.children if isinstance(n, Tree) and n.data != "new_line_or_comment"]


def _word(node: Node) -> str:
    return "".join(node.scan_values(lambda token: token != '"'))


def _place(file: str, node: Node) -> Place:
    return Place(file, getattr(node.meta, "line", None))


def _text_at(text: str, place: Place) -> Text:
    located = Text(text)
    located.place = place
    return located


class Module:
    """The Terraform files of one folder, which share their locals and variables."""

    def __init__(self, main: Block, files: Files) -> None:
        self._main = main
        self._files = files
        self._folder = folder_of(main.place.file)
        self._steps = 0
        self._uses_defaults = False
        self.read_files: list[str] = []

    def value(self, node: Node, scope: Scope, *, uses_defaults: bool = False) -> Any:
        """Evaluates an expression. Variables are unknown unless `uses_defaults` is set."""
        self._uses_defaults, self._steps, file = uses_defaults, 0, self._main.place.file
        try:
            return self._value(node, file, scope)
        except RecursionError:
            reason = "this expression refers to itself, or is nested too deep."
            raise Unreadable(_place(file, node), reason) from None

    @cached_property
    def _definitions(self) -> dict[tuple[str, str], tuple[Node, Place]]:
        tops, found = [self._main], dict[tuple[str, str], tuple[Node, Place]]()
        for path in sorted(Path(self._folder).glob("*.tf")):
            with suppress(Unreadable):  # What a broken file defines stays unknown.
                text = self._files.text(str(path)) if is_file(str(path)) else ""
                if re.search(r"(?m)^\s*(locals|variable)\b", text):
                    is_main = str(path) == self._main.place.file
                    tops.append(self._main if is_main else parse_file(str(path), text))
        for block in (block for top in tops for block in top.blocks):
            if block.labels == ("locals",):
                found |= {("local", name): it for name, it in block.attributes.items()}
            elif block.labels[0] == "variable" and "default" in block.attributes:
                found["var", block.labels[-1]] = block.attributes["default"]
        return found

    def _spend(self, steps: int, file: str) -> None:
        self._steps += steps
        if self._steps > _MAX_STEPS:
            raise Unreadable(Place(file), f"an expression expands to over {_MAX_STEPS:,} values.")

    def _value(self, node: Node, file: str, scope: Scope) -> Any:
        self._spend(1, file)
        parts = _parts(node)

        def of(part: Node) -> Any:
            return self._value(part, file, scope)

        match node.data:
            case "expr_term" | "interpolation" | "braces_index":
                return of(parts[0])
            case "literal_value":
                return _LITERALS[_word(node)]
            case "int_lit" | "float_lit" | "short_index":
                number = float(_word(node).lstrip("."))
                return int(number) if number.is_integer() else number
            case "identifier":
                return scope.get(_word(node), Placeholder(f"${{{_word(node)}}}"))
            case "string":
                return self._string(parts, file, scope)
            case "heredoc_template" | "heredoc_template_trim":
                text = "".join(str(node.children[0]).splitlines(keepends=True)[1:-1])
                text = textwrap.dedent(text) if node.data.endswith("trim") else text
                return self._rendered(text, _place(file, node)._replace(is_block=True), scope)
            case "tuple":
                return [of(part) for part in parts]
            case "object":
                return self._object(node, file, of)
            case "get_attr_expr_term":
                return self._attribute(_word(parts[0]), _word(parts[1])[1:], lambda: of(parts[0]))
            case "index_expr_term":
                return _member(of(parts[0]), of(parts[1]))
            case "conditional" if isinstance(test := of(parts[0]), bool):
                return of(parts[1 if test else 2])
            case "function_call" if len(parts) == 2 and "..." not in parts[1].children:
                return self._called(_word(parts[0]), [of(part) for part in _parts(parts[1])])
        return Placeholder(_UNKNOWN)

    def _object(self, node: Node, file: str, of: Callable[[Node], Any]) -> Any:
        made = Located(_place(file, node))
        for key_node, value in map(_parts, _parts(node)):
            word = _word(key_node)
            is_bare = re.fullmatch(r"[\w-]+", "".join(key_node.scan_values(bool)))
            key = word if is_bare else of(_parts(key_node)[0])
            if isinstance(key, Placeholder):
                return key
            made.put(str(key), of(value), _place(file, key_node))
        return made

    def _attribute(self, owner: str, name: str, holder: Callable[[], Any]) -> Any:
        if owner == "path" and name in ("module", "root"):
            return "."
        if owner not in ("var", "local"):
            return _member(holder(), name)
        is_known = owner == "local" or self._uses_defaults
        if is_known and (found := self._definitions.get((owner, name))):
            return self._value(found[0], found[1].file, {})
        return Placeholder(f"${{{owner}.{name}}}")

    def _string(self, parts: list[Node], file: str, scope: Scope) -> Any:
        pieces = []
        for piece in (part.children[0] for part in parts):
            if isinstance(piece, Token):
                pieces.append(piece[1:] if piece.type.startswith("ESCAPED") else _unescaped(piece))
            elif piece.data != "interpolation":
                return Placeholder(_UNKNOWN)
            elif len(parts) == 1:
                return self._value(piece, file, scope)
            else:
                pieces.append(_as_piece(self._value(piece, file, scope)))
        self._spend(sum(map(len, pieces)) // 100, file)
        return "".join(pieces)

    def _rendered(self, text: str, place: Place, scope: Scope) -> Text:
        def piece(part: re.Match[str]) -> str:
            if part[0] == "%{":
                line = place.within(text.count("\n", 0, part.start()) + 1)
                raise unreadable_template(Place(place.file, line))
            if part[1] is None:
                return part[0][1:]
            self._spend(20, place.file)
            try:
                expression, _ = parse_file(place.file, f"a = ({part[1]})\n").attributes["a"]
            except Unreadable:
                return _UNKNOWN
            made = _as_piece(self._value(expression, place.file, scope))
            self._spend(len(made) // 100, place.file)
            return made

        return _text_at(_TEMPLATE_PART.sub(piece, text), place)

    def _called(self, name: str, arguments: list[Any]) -> Any:
        match name, arguments:
            case "file" | "templatefile", [str(path), *rest]:
                return self._file(path, rest[0] if rest else None)
            case "yamlencode" | "jsonencode", [value] if not isinstance(value, Placeholder):
                plain = shown(value)
                made = Encoded(json.dumps(plain) if name == "jsonencode" else yaml_text.dump(plain))
                made.value = value
                self._spend(len(made) // 100, self._main.place.file)
                return made
            case "yamldecode" | "jsondecode", [Text() as text]:
                parsed = parse(text, text.place)
                self._spend(parsed.cost.events + parsed.cost.aliased, text.place.file)
                return next(iter(parsed.documents), None)
            case "try" | "coalesce", [*others, fallback] if self._uses_defaults:
                return next((it for it in others if it and not holds(it, Placeholder)), fallback)
            case "tostring", [value]:
                return as_text(value)
            case "toset" | "tolist" | "tomap", [value]:
                return value
            case "concat", _:
                return [it for each in arguments for it in (each if type(each) is list else [each])]
            case "merge", [Located() as first, *_] if all(type(it) is Located for it in arguments):
                merged = Located(first.start)
                for each in arguments:
                    merged.put_all(each)
                return merged
        return Placeholder(f"${{{name}(...)}}")

    def _file(self, path: str, variables: Any) -> Any:
        file = os.path.normpath(Path(self._folder, path))
        if not (self._files.may_read(file) and is_file(file)):
            return Placeholder(f'${{file("{path}")}}')
        self.read_files.append(file)
        text = self._files.text(file)
        self._spend(len(text) // 100, file)
        if variables is None:
            return _text_at(text, Place(file))
        scope = variables if isinstance(variables, Mapping) else {}
        return self._rendered(text, Place(file), scope)


def _unescaped(text: str) -> str:
    """Resolves HCL's escapes, which are JSON's. A text with the rare `\\U` is left as it is."""
    with suppress(ValueError):
        return str(json.loads(f'"{text}"', strict=False))
    return text


def _member(holder: Any, key: Any) -> Any:
    if isinstance(holder, Placeholder) and re.fullmatch(r"\$\{\w+(\.[\w-]+)*\}", repr(holder)):
        is_name = re.fullmatch(r"[\w-]{1,60}", str(key)) and repr(holder) != _UNKNOWN
        return Placeholder(f"{repr(holder)[:-1]}.{key}}}") if is_name else holder
    is_present = (isinstance(holder, Mapping) and isinstance(key, str) and key in holder) or (
        isinstance(holder, list) and isinstance(key, int) and 0 <= key < len(holder)
    )
    return holder[key] if is_present else Placeholder(_UNKNOWN)


def _as_piece(value: Any) -> str:
    if isinstance(value, Placeholder):
        return repr(value)
    return str(as_text(value)) if isinstance(value, str | int | float) else _UNKNOWN
