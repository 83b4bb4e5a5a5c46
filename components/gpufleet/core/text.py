"""Small helpers for the wording of messages."""

import difflib
import re
from collections.abc import Iterable


def squashed(name: str) -> str:
    """`name` without case or punctuation, so that maxSize, max-size and max_size compare equal."""
    return re.sub(r"[^a-z0-9]", "", name.lower())


def nearest(name: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    by_squashed = {squashed(candidate): candidate for candidate in known}
    matches = difflib.get_close_matches(squashed(name)[:100], by_squashed, n=1, cutoff=cutoff)
    return by_squashed[matches[0]] if matches else None


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence with a trailing space, or nothing when no known name is close."""
    match = nearest(name, known)
    return f"Did you mean {match!r}? " if match else ""


def listed(items: Iterable[object]) -> str:
    return ", ".join(str(item) for item in items)


def not_among(value: object, what: str, known: Iterable[object]) -> tuple[str, str]:
    """The message and the fix for a value that should be one of `known`."""
    names = [str(name) for name in known]
    fix = f"{did_you_mean(str(value), names)}Use one of: {listed(names)}."
    return f"{value!r} is not {what}.", fix


def printable(text: str) -> str:
    """`text` with nothing left in it that a terminal, or Pulumi's colour markup, would act on."""
    visible = "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)
    return visible.replace("<{%", "<{ %")
