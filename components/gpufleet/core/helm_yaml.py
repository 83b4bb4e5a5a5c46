"""Reads YAML and JSON as Helm does, remembering lines and refusing input that would blow up."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import yaml

from gpufleet.core import yaml_text

MAX_DEPTH = 100
MAX_ALIASED_SIZE = 100_000
# Half a second's reading, and over ten times the chart with its CRDs.
MAX_EVENTS = 150_000

_TOO_DEEP = f"it is nested more than {MAX_DEPTH} deep"
_TRUE = ("y", "yes", "on", "true")
_SURROGATE_PAIR = re.compile(r"(?<!\\)\\u(d[89ab][0-9a-f]{2})\\u(d[c-f][0-9a-f]{2})", re.IGNORECASE)


class BadYaml(Exception):
    def __init__(self, line: int, reason: str) -> None:
        super().__init__(f"line {line}: {reason}")
        self.line = line
        self.reason = reason


class Place(NamedTuple):
    file: str
    line: int | None = None
    """None stands for the whole file."""
    is_block: bool = False
    """The key on this line holds a text that starts on the next one."""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file

    def within(self, line: int) -> int:
        """The file's line for a line of the text that stands here."""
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


@dataclass
class Budget:
    """What has been read so far. Texts that share one are limited together."""

    events: int = 0
    aliased: int = 0

    @property
    def is_spent(self) -> bool:
        return self.events > MAX_EVENTS or self.aliased > MAX_ALIASED_SIZE


def repeats_in(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Place]]:
    """The path of each key that is written twice, and the place of the last."""
    if isinstance(value, Located):
        yield from (((*path, name), value.places[name]) for name in value.repeated)
    for name, item in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(item, dict | list):
            yield from repeats_in(item, (*path, str(name)))


def read_scalar(text: str) -> Any:
    """An unquoted scalar. As in Helm, `no` is false, 1e3 a number, and 1:30 or a date a string."""
    if yaml_text.NULL.match(text):
        return None
    if yaml_text.BOOL.match(text) or yaml_text.OLD_BOOL.match(text):
        return text.lower() in _TRUE
    if len(text) < 300 and text[0] in "+-.0123456789":
        try:
            if yaml_text.INT.match(text):
                return yaml_text.read_int(text)
            if yaml_text.FLOAT.match(text):
                number = float(text.replace("_", ""))
                # Helm passes values through JSON, which has one kind of number.
                return int(number) if number.is_integer() and abs(number) < 1e15 else number
        except ValueError:
            pass
    return text


class _Built(NamedTuple):
    value: Any
    size: int = 1
    height: int = 0


class _Builder:
    def __init__(self, events: Iterator[Any], place: Place, budget: Budget) -> None:
        self._events = self._counted(events)
        self._place = place
        self._anchors: dict[str, _Built] = {}
        self._budget = budget

    def read(self) -> list[Any]:
        starts = (event for event in self._events if isinstance(event, yaml.DocumentStartEvent))
        documents = (self._node(next(self._events), ()).value for _ in starts)
        return [document for document in documents if document is not None]

    def _counted(self, events: Iterator[Any]) -> Iterator[Any]:
        for event in events:
            self._budget.events += 1
            if self._budget.events > MAX_EVENTS:
                reason = f"the input has over {MAX_EVENTS:,} YAML tokens; give the operator's part"
                raise BadYaml(self._line(event), reason)
            yield event

    def _line(self, event: Any) -> int:
        return self._place.within(event.start_mark.line + 1)

    def _node(self, event: Any, path: tuple[str, ...]) -> _Built:
        if isinstance(event, yaml.AliasEvent):
            built = self._alias(event)
        elif isinstance(event, yaml.ScalarEvent):
            is_typed = (
                event.tag.endswith((":int", ":bool", ":float", ":null"))
                if event.tag
                else not event.style
            )
            value = read_scalar(event.value) if is_typed else event.value
            built = _Built(value, 1 + len(event.value) // 100)
        elif len(path) >= MAX_DEPTH:
            built = _Built(None, height=1)
        elif isinstance(event, yaml.SequenceStartEvent):
            built = self._sequence(path)
        else:
            built = self._mapping(self._line(event), path)
        if len(path) + built.height > MAX_DEPTH:
            raise BadYaml(self._line(event), _TOO_DEEP)
        if event.anchor:
            self._anchors[event.anchor] = built
        return built

    def _alias(self, event: Any) -> _Built:
        if event.anchor not in self._anchors:
            # The alias is not named, because it may be a password that starts with an asterisk.
            reason = "the alias has no anchor before it; put a text that starts with * in quotes"
            raise BadYaml(self._line(event), reason)
        self._budget.aliased += self._anchors[event.anchor].size
        if self._budget.aliased > MAX_ALIASED_SIZE:
            reason = f"its aliases expand to over {MAX_ALIASED_SIZE:,} values"
            raise BadYaml(self._line(event), reason)
        return self._anchors[event.anchor]

    def _sequence(self, path: tuple[str, ...]) -> _Built:
        items: list[_Built] = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            items.append(self._node(event, (*path, str(len(items)))))
        return _collected([item.value for item in items], items)

    def _mapping(self, first_line: int, path: tuple[str, ...]) -> _Built:
        file = self._place.file
        mapping, children, written = Located(Place(file, first_line)), [], set()
        repeated = []
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            line, name = self._line(event), self._node(event, path).value
            if isinstance(name, dict | list) or name is None:
                raise BadYaml(line, "a key must be a name; is a {{ template }} left unrendered?")
            name = name if isinstance(name, str) else str(name).lower()
            children.append(child := self._node(start := next(self._events), (*path, name)))
            if name == "<<" and not getattr(event, "style", None):
                _merge_into(mapping, child.value, line)
                continue
            if name in written:
                repeated.append(name)
            written.add(name)
            is_block = getattr(start, "style", None) in ("|", ">")
            mapping.put(name, child.value, Place(file, line, is_block))
        mapping.repeated, mapping.end_line = tuple(repeated), self._line(event)
        return _collected(mapping, children)


def _collected(value: Any, children: list[_Built]) -> _Built:
    height = 1 + max((child.height for child in children), default=0)
    return _Built(value, 1 + sum(child.size for child in children), height)


def _merge_into(mapping: Located, merged: Any, line: int) -> None:
    """Helm lets a merge override the keys written before it, which YAML's own rules do not."""
    for source in reversed(merged) if isinstance(merged, list) else [merged]:
        if not isinstance(source, Located):
            raise BadYaml(line, "<< must be given a mapping, or a list of them")
        mapping.update(source)
        mapping.places.update(source.places)


def read_documents(
    text: str, place: Place | None = None, budget: Budget | None = None
) -> list[Any]:
    """The documents in the text that stands at `place`, without the empty ones. Raises BadYaml."""
    place = place or Place("")
    if text.lstrip().startswith("{"):
        # JSON allows tabs between tokens, and escapes that YAML lacks.
        text = _SURROGATE_PAIR.sub("?", re.sub(r"(?m)^\t+", " ", text))
    try:
        return _Builder(yaml.parse(text, yaml_text.Loader), place, budget or Budget()).read()
    except yaml.MarkedYAMLError as error:
        own_line = (error.problem_mark.line if error.problem_mark else 0) + 1
        line = place.within(own_line)
        if "nesting depth" in str(error.problem):  # The parser's own limit, met as it looks ahead.
            raise BadYaml(line, _TOO_DEEP) from None
        start = place.within(error.context_mark.line + 1) if error.context_mark else line
        context = f" ({error.context} from line {start})" if start != line else ""
        unseen = yaml_text.unseen_cause(text, own_line)
        raise BadYaml(line, f"{error.problem}{context}{unseen}") from None
    except yaml.reader.ReaderError as error:
        line = place.within(text.encode()[: error.position].count(b"\n") + 1)
        raise BadYaml(line, error.reason) from None
