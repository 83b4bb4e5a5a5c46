"""Kubernetes' quantities, such as `512Mi`.

The Kubernetes client has a parser, but importing it takes longer than a whole `check`.
"""

from gpufleet.core.patterns import regex

MI, GI = 2**20, 2**30

_FACTORS = {
    **{letter: 1000.0**power for power, letter in enumerate(["n", "u", "m", "", *"kMGTPE"], -3)},
    **{f"{letter}i": 1024.0**power for power, letter in enumerate("KMGTPE", 1)},
}
_QUANTITY = regex(r"([+-]?(?:\d+\.?\d*|\.\d+))(?:([eE][+-]?\d+)|([KMGTPE]i|[numkMGTPE]))?")


def amount(quantity: object) -> float | None:
    """The number of bytes or cores. None if it is not a quantity."""
    match = _QUANTITY.fullmatch(str(quantity))
    return float(match[1] + (match[2] or "")) * _FACTORS[match[3] or ""] if match else None
