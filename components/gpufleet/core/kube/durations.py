"""Prometheus durations, such as 1m30s."""

from gpufleet.core.patterns import regex

_UNITS = {
    "y": 31_536_000_000,
    "w": 604_800_000,
    "d": 86_400_000,
    "h": 3_600_000,
    "m": 60_000,
    "s": 1_000,
    "ms": 1,
}
_DURATION = regex("".join(rf"(?:(\d{{1,12}}){unit})?" for unit in _UNITS))


def milliseconds(duration: object) -> int | None:
    """The duration's length, or None if the value is not a duration."""
    if duration == "0":
        return 0
    match = _DURATION.fullmatch(duration) if isinstance(duration, str) else None
    if match is None:
        return None
    counts = zip(match.groups("0"), _UNITS.values(), strict=True)
    return sum(int(count) * size for count, size in counts)
