"""docs/reference/rules.md, from the rules' docstrings and examples."""

from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import gpufleet
from gpufleet.cli import rule_examples
from gpufleet.cli.rule_examples import Example
from gpufleet.core import kinds
from gpufleet.core.rules.base import ALL_RULES, Rule
from gpufleet.core.text import listed

_HEALTHY_CLUSTER = "../.." / rule_examples.HEALTHY_CLUSTER.relative_to(Path(__file__).parents[1])

_TITLES = ("Values and pools", "Components and updates", "Live clusters (`doctor` only)")
_HOW_TO_READ_EXAMPLES = f"""\
Each rule has a bad example, which draws the finding, and a good example, which does not. The tests
run them all. A good example shows a command or a file only if it differs from the bad example's.
An example takes one of four forms:

- **Helm values**, with the [`gpufleet check`](check.md) command that reads them as `values.yaml`.
  To stay short, most of them do not pin the driver, so they also draw the warning
  [`driver-unpinned`](#driver-unpinned).
- **A Pulumi program**, without its imports. For a rule about [updates](changing-a-fleet.md), the
  deployed program comes first.
- **A sequence of events**, for a rule that needs a real engine or cluster.
- **Changes to [a healthy cluster]({_HEALTHY_CLUSTER.as_posix()})** with one GPU node, as
  [`gpufleet doctor`](doctor.md) would find them. Each key is an object's kind and name, in which
  `*` matches any text. A `null` removes the object or the field."""


def every_rule() -> dict[str, Rule[Any]]:
    """A rule is declared beside its logic, so this first imports every component and command."""
    for name in gpufleet.__all__:
        getattr(gpufleet, name)
    for command in ("check", "doctor"):
        import_module(f"gpufleet.cli.{command}")
    return ALL_RULES


def blocks() -> Iterator[str]:
    yield "# Rules"
    yield (
        "An **error** means that GPUs will not work, and stops a preview. A **warning** means "
        "that a setting is risky or ignored. Waive a rule by its name, with `waive` on the "
        "component that reports it or on that component's release, or with `--waive` on the "
        "command line. Anywhere else the waiver would have no effect, and is refused. "
        "To waive it for one "
        "pool alone, write `rule:pool`, as in `two-owners:train`. That is refused for a rule "
        "about the whole release, such as `unknown-key`. "
        "Four findings cannot be waived: `invalid-setting` and `unknown-setting` for bad "
        "arguments, [`migration-gate`](migration.md) and [`cuda-check-failed`](cuda-check.md)."
    )
    yield _HOW_TO_READ_EXAMPLES
    examples = rule_examples.load()
    sections: dict[str, list[Rule[Any]]] = {title: [] for title in _TITLES}
    for rule in every_rule().values():
        sections[_title_of(rule)].append(rule)
    for title, rules in sections.items():
        yield f"## {title}"
        # The rules of `doctor` stay in the order in which it follows a node's chain.
        for rule in rules if title == _TITLES[2] else sorted(rules, key=lambda it: it.name):
            yield f"### {rule.name}"
            yield f"**{rule.severity.capitalize()}.** {rule.explanation}"
            yield f"Fix: {rule.fix}"
            if title == _TITLES[1] and rule.on:
                is_general = rule.on == kinds.COMPONENTS
                yield f"Reported by {'any component' if is_general else listed(rule.on)}."
            if rule.name not in examples:
                raise LookupError(f"Give {rule.name} its examples in cli/rule_examples.")
            note, bad, good = examples[rule.name]
            if note:
                yield note
            yield from _example("Bad", bad)
            yield from _example("Good", good, bad)


def _title_of(rule: Rule[Any]) -> str:
    if kinds.CHECK in rule.on:
        return _TITLES[0]
    return _TITLES[2] if kinds.DOCTOR in rule.on else _TITLES[1]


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
