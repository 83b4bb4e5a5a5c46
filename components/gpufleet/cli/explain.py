"""`gpufleet explain`: prints a rule's page, offline."""

import argparse
import re

from gpufleet.cli import display, rule_examples, rule_page
from gpufleet.cli.outcome import CannotRun, Outcome
from gpufleet.core.text import did_you_mean, listed

_MARKUP = re.compile(r"\[([^]]+)\]\([^)]+\)|\*\*(.+?)\*\*")


def run(args: argparse.Namespace) -> Outcome:
    rules = rule_page.rule_texts()
    if args.rule is None:
        return Outcome([], {"rules": [*rules]}, lambda: display.line(listed(rules)))
    # People copy the name from a finding, in its brackets, or from a waiver, with its pool.
    name = args.rule.strip("[] ").partition(":")[0].lower().replace("_", "-")
    if name not in rules:
        hint = did_you_mean(name, rules)
        raise CannotRun(f"{args.rule!r} is not a rule. {hint}`gpufleet explain` lists them all.")
    blocks = [*rule_page.blocks(rules[name], rule_examples.load()[name])]
    fields = {"rule": name, "severity": rules[name].severity, "page": "\n\n".join(blocks)}
    return Outcome([], fields, lambda: _show(name, blocks))


def _show(name: str, blocks: list[str]) -> None:
    display.line(name, "bold")
    for block in blocks:
        display.line()
        if block.startswith("```"):
            listing = "\n".join(f"    {it}".rstrip() for it in block.split("\n")[1:-1])
            display.line(listing, "cyan", wrap=False)
        else:
            display.line(_MARKUP.sub(r"\1\2", " ".join(block.split())))
