"""Small helpers for the wording of messages."""

import difflib
import json
import re
from collections.abc import Iterable, Mapping, Sequence

from gpufleet.core.patterns import regex

# CI runners act on `##[error]` or `##vso[` anywhere in a line, and on `::` at its start.
_RUNNER_COMMAND = regex(r"(?<=#)#(?=\w*\[)")
_WORKFLOW_COMMAND = regex(r"^( *:):")
_SHORT_VALUE = regex(r"(?i)[-+]?\d{1,4}(\.\d{1,3})? ?[a-z%]{0,3}|true|false|yes|no|on|off|")


def squashed(name: str) -> str:
    """Drops case and punctuation, so that maxSize, max-size and max_size compare equal."""
    return re.sub(r"[^a-z0-9]", "", name.lower())


def nearest(name: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    by_squashed = {squashed(candidate): candidate for candidate in known}
    matches = difflib.get_close_matches(squashed(name)[:100], by_squashed, n=1, cutoff=cutoff)
    return by_squashed[matches[0]] if matches else None


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Suggests the closest name, in a sentence that ends with a space. Empty if none is close."""
    return _suggesting(nearest(name, known))


def _suggesting(match: str | None) -> str:
    return f"Did you mean {match!r}? " if match else ""


def if_misspelled(name: str, known: Iterable[str]) -> str:
    """Like `did_you_mean`, but stricter. For example, it does not suggest k0s for k3s."""
    given = squashed(name)[:100]
    same_numbers = {squashed(it): it for it in known if numbers_in(it) == numbers_in(name)}
    if given in same_numbers:
        return _suggesting(same_numbers[given])
    matches = difflib.get_close_matches(given, same_numbers, n=2, cutoff=0.8)
    ratios = [difflib.SequenceMatcher(None, given, match).ratio() for match in matches]
    is_clear = len(matches) == 1 or (matches and ratios[0] - ratios[1] > 0.05)
    return _suggesting(same_numbers[matches[0]] if is_clear else None)


def numbers_in(name: str) -> list[str]:
    return re.findall(r"\d+", name)


def listed(items: Iterable[object]) -> str:
    return ", ".join(str(item) for item in items)


def not_among(value: object, what: str, known: Iterable[object]) -> tuple[str, str]:
    """Returns the message and the fix for a value that should be one of `known`."""
    names = [str(name) for name in known]
    fix = f"{if_misspelled(str(value), names)}Use one of: {listed(names)}."
    return f"{value!r} is not {what}.", fix


def described(value: object) -> str:
    """Describes a value for a message. It quotes only short values, as others may be secrets."""
    if isinstance(value, Mapping | list):
        return "a list" if isinstance(value, list) else "a mapping"
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    if _SHORT_VALUE.fullmatch(str(value)):
        return repr(value)
    return "a number" if isinstance(value, int | float) else "plain text"


def one_line(text: str) -> str:
    """Escapes line breaks, and anything that a terminal, a CI runner or Pulumi would act on."""
    visible = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    inert = _WORKFLOW_COMMAND.sub(r"\1 :", _RUNNER_COMMAND.sub(" #", visible))
    return inert.replace("<{%", "<{ %")


def printable(text: str) -> str:
    """Like `one_line`, for a text whose line breaks are our own."""
    return "\n".join(map(one_line, text.split("\n")))


def printable_json(document: object) -> str:
    """Returns JSON that a CI runner does not act on, and that still holds each text exactly."""
    return _RUNNER_COMMAND.sub(r"\\u0023", json.dumps(document, indent=2))


def some_of(names: Sequence[str], most: int = 5) -> str:
    """Lists the first few names, and says how many more there are."""
    return listed(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
