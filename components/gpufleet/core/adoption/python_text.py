"""Writes data as Python expressions, in the layout that `ruff format` would give them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gpufleet.core.adoption.comments import wrapped

_WIDTH = 88
_INDENT = "    "
_NARROWEST_COMMENT = 40
# At the start of a comment, these are instructions to a type checker or a formatter.
_DIRECTIVE = re.compile(r"^(type|mypy|fmt|yapf|ruff):")


@dataclass(frozen=True)
class Code:
    """An expression of our own, which is written as it is."""

    text: str


@dataclass(frozen=True)
class Lookup:
    """The expression `mapping["key"]`."""

    mapping: str
    key: str


@dataclass(frozen=True)
class Call:
    function: str
    positional: Sequence[Any] = ()
    named: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Commented:
    """An argument or an item, with a comment above it."""

    value: Any
    paragraphs: Sequence[str]


def statement(start: str, value: Any) -> str:
    """Returns the value's lines, the first of which begins with `start`."""
    return "".join(f"{line}\n" for line in _lines(start, value, "", ""))


def _lines(start: str, value: Any, end: str, indent: str) -> Iterator[str]:
    if isinstance(value, Commented):
        width = max(_WIDTH - len(f"{indent}# "), _NARROWEST_COMMENT)
        for line in wrapped(value.paragraphs, width):
            yield (f"{indent}# " + _DIRECTIVE.sub(r"\1 :", line.strip())).rstrip()
        value = value.value
    flat, inner = _flat(value), indent + _INDENT
    line = f"{indent}{start}{flat}{end}"
    opening, items, closing = _parts(value)
    if flat is not None and (len(line) <= _WIDTH or not opening):
        yield line
    elif isinstance(value, str):
        yield f"{indent}{start}{_block(value)}{end}"
    else:
        yield f"{indent}{start}{opening}"
        # The last comma keeps a formatter from joining the lines. In a lookup it would be a tuple.
        for label, item in items:
            yield from _lines(label, item, "" if isinstance(value, Lookup) else ",", inner)
        yield f"{indent}{closing}{end}"


def _parts(value: Any) -> tuple[str, list[tuple[str, Any]], str]:
    """Returns the brackets, and each item between them with its label. A plain value has none."""
    match value:
        case Call(function, positional, named):
            labelled = ((f"{name}=", item) for name, item in named.items())
            return f"{function}(", [*(("", item) for item in positional), *labelled], ")"
        case Lookup(mapping, key):
            return f"{mapping}[", [("", key)], "]"
        case Mapping() if value:
            return "{", [(f"{quoted(str(key))}: ", item) for key, item in value.items()], "}"
        case list() if value:
            return "[", [("", item) for item in value], "]"
    return "", [], ""


def _flat(value: Any) -> str | None:
    """Returns the value on one line, or None if it holds a comment or a text of several lines."""
    if isinstance(value, Commented):
        return None
    if isinstance(value, str):
        return None if "\n" in value.strip() else quoted(value)
    opening, items, closing = _parts(value)
    if not opening:
        return value.text if isinstance(value, Code) else repr(value).replace("e+", "e")
    texts = [(label, _flat(item)) for label, item in items]
    if any(text is None for _, text in texts):
        return None
    return opening + ", ".join(f"{label}{text}" for label, text in texts) + closing


def _escaped(text: str) -> str:
    """Leaves only printable ASCII, so that no character is invisible or looks like another."""
    return text.encode("unicode_escape").decode()


def quoted(text: str) -> str:
    quote = "'" if text.count('"') > text.count("'") else '"'
    return quote + _escaped(text).replace(quote, f"\\{quote}") + quote


def _block(text: str) -> str:
    """Writes an embedded file line by line. An editor would remove a space at the end of a line."""
    body = "\n".join(re.sub(" $", r"\\x20", _escaped(line)) for line in text.split("\n"))
    return '"""\\\n' + re.sub(r'"(?=""|"?\Z)', r'\\"', body) + '"""'
