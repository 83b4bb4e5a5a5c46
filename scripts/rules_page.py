"""docs/reference/rules.md, from the rules' docstrings and examples."""

import json
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import gpufleet
from gpufleet.cli import rule_examples, rule_page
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
        "`gpufleet explain RULE` prints a rule's part of this page."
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
            if rule.name not in examples:
                raise LookupError(f"Give {rule.name} its examples in cli/rule_examples.")
            yield from rule_page.blocks(_text_of(rule), examples[rule.name])


def index() -> str:
    """Returns the text of the file from which `gpufleet explain` reads the rules."""
    texts = {name: _text_of(rule)._asdict() for name, rule in sorted(every_rule().items())}
    return json.dumps(texts, indent=2) + "\n"


def _text_of(rule: Rule[Any]) -> rule_page.RuleText:
    reporters = "any component" if rule.on == kinds.COMPONENTS else listed(rule.on)
    is_components = _title_of(rule) == _TITLES[1]
    return rule_page.RuleText(rule.severity, rule.explanation, rule.fix, reporters * is_components)


def _title_of(rule: Rule[Any]) -> str:
    if kinds.CHECK in rule.on:
        return _TITLES[0]
    return _TITLES[2] if kinds.DOCTOR in rule.on else _TITLES[1]
