"""Reads YAML and JSON as Helm does, and remembers the line on which each key is written."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from gpufleet.core import yaml_text
from gpufleet.core.patterns import regex

_TRUE = ("y", "yes", "on", "true")
_TYPE_TAGS = (":int", ":bool", ":float", ":null")
_SURROGATE_PAIR = regex(r"(?<!\\)\\u(d[89ab][0-9a-f]{2})\\u(d[c-f][0-9a-f]{2})", re.IGNORECASE)


class BadYaml(Exception):
    def __init__(self, line: int, reason: str) -> None:
        super().__init__(f"line {line}: {reason}")
        self.line = line
        self.reason = reason


class Place(NamedTuple):
    file: str
    line: int | None = None
    """None means the whole file."""
    is_block: bool = False
    """Whether the key on this line holds a text that starts on the next line, as after `key: |`."""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file

    def within(self, line: int) -> int:
        """Converts a line number in the text that is written at this place to one in the file."""
        if self.line is None:
            return line
        return self.line + line if self.is_block else self.line


class Located(dict[str, Any]):
    """A mapping that knows where each key is written. After a patch, that may be in any file."""

    def __init__(self, start: Place) -> None:
        super().__init__()
        self.start = start
        self.end_line: int | None = None
        self.places: dict[str, Place] = {}
        self.repeated: tuple[str, ...] = ()

    def put(self, key: str, value: Any, place: Place) -> None:
        self[key], self.places[key] = value, place

    def put_all(self, other: "Located") -> None:
        self.update(other)
        self.places.update(other.places)


def repeats_in(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Place]]:
    """Yields the path of each key that is written twice, and the place where it is last written."""
    if isinstance(value, Located):
        yield from (((*path, name), value.places[name]) for name in value.repeated)
    for name, item in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(item, dict | list):
            yield from repeats_in(item, (*path, str(name)))


def read_scalar(text: str) -> Any:
    """Reads an unquoted scalar as Helm does: `no` is false, 1e3 is a number, and a date is text."""
    if yaml_text.NULL.match(text):
        return None
    if yaml_text.BOOL.match(text) or yaml_text.OLD_BOOL.match(text):
        return text.lower() in _TRUE
    if len(text) < 300 and text[0] in "+-.0123456789":
        try:
            if yaml_text.INT.match(text):
                return yaml_text.read_int(text)
            if yaml_text.FLOAT.match(text):
                return read_float(text.replace("_", ""))
        except ValueError:
            pass
    return text


def read_float(text: str) -> int | float:
    """Reads 4.0 as 4, because Helm passes values through JSON, which has one kind of number."""
    number = float(text)
    return int(number) if number.is_integer() and abs(number) < 1e15 else number


class _Builder:
    """Builds values from the parser's events."""

    def __init__(self, events: Iterator[Any], place: Place) -> None:
        self._events = events
        self._place = place
        self._anchors: dict[str, Any] = {}

    def documents(self) -> list[Any]:
        starts = (event for event in self._events if isinstance(event, yaml.DocumentStartEvent))
        documents = (self._value(next(self._events)) for _ in starts)
        return [document for document in documents if document is not None]

    def _line(self, event: Any) -> int:
        return self._place.within(event.start_mark.line + 1)

    def _value(self, event: Any) -> Any:
        if isinstance(event, yaml.ScalarEvent):
            is_typed = event.tag.endswith(_TYPE_TAGS) if event.tag else not event.style
            value = read_scalar(event.value) if is_typed else event.value
        elif isinstance(event, yaml.MappingStartEvent):
            value = self._mapping(self._line(event))
        elif isinstance(event, yaml.SequenceStartEvent):
            value = []
            while not isinstance(item := next(self._events), yaml.SequenceEndEvent):
                value.append(self._value(item))
        elif event.anchor in self._anchors:
            value = self._anchors[event.anchor]
        else:
            # The alias is not named, because it may be a password that starts with an asterisk.
            reason = "the alias has no anchor before it; put a text that starts with * in quotes"
            raise BadYaml(self._line(event), reason)
        if event.anchor:
            self._anchors[event.anchor] = value
        return value

    def _mapping(self, first_line: int) -> Located:
        file = self._place.file
        mapping, written, repeated = Located(Place(file, first_line)), set(), []
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            line, name = self._line(event), self._value(event)
            if isinstance(name, dict | list) or name is None:
                raise BadYaml(line, "a key must be a name; is a {{ template }} left unrendered?")
            name = name if isinstance(name, str) else str(name).lower()
            value = self._value(start := next(self._events))
            if name == "<<" and not getattr(event, "style", None):
                _merge_into(mapping, value, line)
                continue
            if name in written:
                repeated.append(name)
            written.add(name)
            is_block = getattr(start, "style", None) in ("|", ">")
            mapping.put(name, value, Place(file, line, is_block))
        mapping.repeated, mapping.end_line = tuple(repeated), self._line(event)
        return mapping


def _merge_into(mapping: Located, merged: Any, line: int) -> None:
    """Applies a `<<` key. In Helm, unlike in YAML's own rules, it overrides the keys before it."""
    for source in reversed(merged) if isinstance(merged, list) else [merged]:
        if not isinstance(source, Located):
            raise BadYaml(line, "<< must be given a mapping, or a list of them")
        mapping.put_all(source)


def read_documents(
    text: str, place: Place | None = None, budget: yaml_text.Budget | None = None
) -> list[Any]:
    """Reads every document that is not empty. `place` says where the text is. Raises BadYaml."""
    place, budget = place or Place(""), budget or yaml_text.Budget()
    if text.lstrip().startswith("{"):
        # JSON allows tabs between tokens, and escapes that YAML lacks.
        text = _SURROGATE_PAIR.sub("?", re.sub(r"(?m)^\t+", " ", text))
    try:
        return _Builder(yaml_text.limited_events(text, budget), place).documents()
    except yaml.MarkedYAMLError as error:
        own_line = (error.problem_mark.line if error.problem_mark else 0) + 1
        line = place.within(own_line)
        if isinstance(error, yaml_text.TooLarge):
            advice = "; give the operator's part" if budget.events > yaml_text.MAX_EVENTS else ""
            raise BadYaml(line, f"{error.problem}{advice}") from None
        if "nesting depth" in str(error.problem):  # The parser met its own limit, looking ahead.
            raise BadYaml(line, yaml_text.TOO_DEEP) from None
        start = place.within(error.context_mark.line + 1) if error.context_mark else line
        context = f" ({error.context} from line {start})" if start != line else ""
        hint = yaml_text.hint_for_error(text, own_line)
        raise BadYaml(line, f"{error.problem}{context}{hint}") from None
    except yaml.reader.ReaderError as error:
        line = place.within(text.encode()[: error.position].count(b"\n") + 1)
        raise BadYaml(line, error.reason) from None
