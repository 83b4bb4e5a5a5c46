"""Reads YAML that contains template actions such as `{{ .Values.x }}`, without rendering it."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from gpufleet.core.helm_yaml import Located
from gpufleet.core.patterns import regex

ACTION = regex(r"\{\{")
ACTION_OR_VARIABLE = regex(r"\{\{|(?<!\$)\$\{\s*[\w.]")

# An action may quote braces, as helmfile's {{`{{ .Release.Name }}`}} does.
_WHOLE_ACTION = regex(
    r"""\{\{-?\s*/\*.{0,5000}?\*/\s*-?\}\}"""
    r"""|\{\{(?:`[^`]{0,2000}`|"(?:\\.|[^"\\\n]){0,2000}"|[^`"{}]|\{(?!\{)|\}(?!\})){0,2000}+\}\}"""
    r"""|\{%[^\n{}]{0,2000}%\}""",
    re.DOTALL,
)
_SILENT = regex(r"\{\{-?\s*(/\*|\$\w*\s*:?=)")
_CONTROL = regex(r"\{%|\{\{-?\s*(if|else|end|range|with|define)\b")
_MASK = regex(r"__action(\d+)__")


class TemplateOnlyLine(NamedTuple):
    """A line with nothing but actions, such as `{{ if .x }}`, which can add or remove keys."""

    line: int
    next_content: int
    """After `if`, `end` and the like, the next line that has YAML. Otherwise this same line."""


class Masked(NamedTuple):
    """A template in which a plain word replaces each action, so that it can be parsed as YAML."""

    text: str
    actions: Sequence[str]
    template_lines: Sequence[TemplateOnlyLine]

    def restored(self, value: Any) -> Any:
        """Puts the actions back into a value that was parsed from the masked text."""

        def action(mask: re.Match[str]) -> str:
            return self.actions[int(mask[1])] if int(mask[1]) < len(self.actions) else mask[0]

        return with_text_changed(value, lambda text: _MASK.sub(action, text))


def masked(text: str) -> Masked:
    """Masks the actions in a template. Every line keeps its number."""
    actions: list[str] = []

    def mask(action: re.Match[str]) -> str:
        actions.append(action[0])
        word = "" if _SILENT.match(action[0]) else f"__action{len(actions) - 1}__"
        return word + "\n" * action[0].count("\n")

    lines = _WHOLE_ACTION.sub(mask, _MASK.sub("_", text)).split("\n")
    template_lines, next_content = [], len(lines) + 2
    for number in range(len(lines), 0, -1):
        line = lines[number - 1]
        rest = _MASK.sub("", line).strip()
        if rest and not rest.startswith("#"):
            next_content = number
        elif found := _MASK.findall(line.partition("#")[0]):
            is_control = all(_CONTROL.match(actions[int(index)]) for index in found)
            template_lines.append(TemplateOnlyLine(number, next_content if is_control else number))
            lines[number - 1] = ""
    return Masked("\n".join([*lines, ""]), actions, template_lines[::-1])


def lines_that_decide_keys(
    mapping: Located, template_lines: Sequence[TemplateOnlyLine]
) -> Iterator[int]:
    """Yields the lines that can change the mapping's keys. An `if` around all of it cannot."""
    start, end = mapping.start.line or 0, mapping.end_line or 0
    return (line for line, next_content in template_lines if start < line and next_content < end)


def with_text_changed(value: Any, change: Callable[[str], Any]) -> Any:
    """Copies a value, with `change` applied to each string and key. Keys keep their places."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list):
        return [with_text_changed(item, change) for item in value]
    if not isinstance(value, Located):
        return value
    copy = Located(value.start)
    for key, item in value.items():
        copy.put(str(change(key)), with_text_changed(item, change), value.places[key])
    copy.end_line = value.end_line
    copy.repeated = tuple(str(change(key)) for key in value.repeated)
    return copy
