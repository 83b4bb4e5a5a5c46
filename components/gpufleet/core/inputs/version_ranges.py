"""Works out which chart version Helm would install for a range, such as `^26.3.0`."""

import re
from itertools import takewhile

from gpufleet.core.chart.lines import LINES
from gpufleet.core.patterns import regex

_Numbers = tuple[int, ...]
_YEARS = range(22, 40)
_BOUND = r"v?((?:\d{1,6}|[xX*])(?:\.(?:\d{1,6}|[xX*])){0,2})(?:[-+][\w.+-]++)?"
_CONDITION = regex(rf"([<>=!~^]{{0,2}})\s*+{_BOUND}(?:[\s,]++|$)")


def newest_in(text: object) -> str | None:
    """Returns the newest known version in a range, or else the newest one that the range names.

    It is None for an exact version, for other text, and if no such version fits.
    """
    written = re.sub(r"(\S+) +- +", r">=\1 <=", str(text).strip()[:200])
    parts = [part.strip() for part in written.split("||")]
    if re.fullmatch(r"v?\d+\.\d+\.\d+[\w.+-]*", written) or not all(
        part and not _CONDITION.sub("", part) for part in parts
    ):
        return None
    choices = [[(sign, _numbers(it)) for sign, it in _CONDITION.findall(part)] for part in parts]
    newest = (_numbers(line.release[1:]) for line in LINES.values())
    known = [(year, month, patch) for year, month, last in newest for patch in range(last + 1)]
    bounds = (bound for choice in choices for _, bound in choice if len(bound) > 1)
    named = [(*it, 0)[:3] for it in bounds if it[0] in _YEARS]
    for version in (*reversed(known), *sorted(named, reverse=True)):
        if any(all(_fits(version, *condition) for condition in choice) for choice in choices):
            return "v" + ".".join(map(str, version))
    return None


def _numbers(bound: str) -> _Numbers:
    return tuple(map(int, takewhile(str.isdecimal, bound.split("."))))


def _fits(version: _Numbers, sign: str, bound: _Numbers) -> bool:
    """As in Helm, only the numbers that the bound gives are compared, so `<=26.3` has 26.3.3."""
    own = version[: len(bound)]
    if sign in ("^", "~", "~>"):
        fixed = 1 if sign == "^" else 2
        return own >= bound and own[:fixed] == bound[:fixed]
    if own == bound:
        return sign not in ("<", ">", "!=")
    return sign == "!=" or ("<" if own < bound else ">") in sign
