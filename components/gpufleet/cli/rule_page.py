"""A rule's page in Markdown, for `gpufleet explain` and for the manual."""

import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from gpufleet.cli.rule_examples import Example, Pair

INDEX = Path(__file__).with_name("rules.json")
"""What each rule says, written by `make docs`. Some rules' modules need a cloud's SDK to load."""


class RuleText(NamedTuple):
    severity: str
    explanation: str
    fix: str
    reporters: str
    """The components that report it, in words. Empty if a command reports it too."""


@cache
def rule_texts() -> dict[str, RuleText]:
    return {name: RuleText(**it) for name, it in json.loads(INDEX.read_bytes()).items()}


def blocks(rule: RuleText, examples: Pair) -> Iterator[str]:
    """Yields the page's paragraphs and listings, without its heading."""
    yield f"**{rule.severity.capitalize()}.** {rule.explanation}"
    yield f"Fix: {rule.fix}"
    if rule.reporters:
        yield f"Reported by {rule.reporters}."
    if examples.note:
        yield examples.note
    yield from _example("Bad", examples.bad)
    yield from _example("Good", examples.good, examples.bad)


def _example(label: str, example: Example, above: Example | None = None) -> Iterator[str]:
    """Does not repeat a command or a listing that the example above it has shown."""
    if example.story:
        yield f"**{label}:** {example.story}"
        return
    if example.deployed and not above:
        yield "**Deployed:**"
        yield _fenced("python", example.deployed)
    shown = _listings(above) if above else []
    listings = [listing for listing in _listings(example) if listing not in shown]
    conditions = []
    if example.cluster and not _listings(example):
        conditions.append("in the unchanged healthy cluster")
    elif not listings:
        conditions.append("with the same " + ("values" if example.check else "input"))
    elif example.cluster:
        conditions.append("as changes to the healthy cluster")
    if example.check and not (above and above.command == example.command):
        conditions.append(f"checked by `{example.command}`")
    conditions += [f"with `{name}={value}` set" for name, value in example.env.items()]
    if above:
        conditions += [f"with `{name}` unset" for name in above.env if name not in example.env]
    if example.forbidden:
        conditions.append(f"without permission to list `{example.forbidden}`")
    elif above and above.forbidden:
        conditions.append(f"with permission to list `{above.forbidden}`")
    yield ", ".join([f"**{label}**", *conditions]) + (":" if listings else ".")
    yield from listings


def _listings(example: Example) -> list[str]:
    if example.python:
        return [_fenced("python", example.python)]
    if example.cluster:
        return [] if example.cluster == "{}" else [_fenced("yaml", example.cluster)]
    earlier = [f"# {name}\n{text}" for name, text in example.earlier_files.items()]
    return [_fenced("yaml", text) for text in (*earlier, example.values)]


def _fenced(language: str, text: str) -> str:
    return f"```{language}\n{text.rstrip()}\n```"
