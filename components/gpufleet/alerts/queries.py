"""The pieces of PromQL that the alerts and the dashboard share."""

from gpufleet.core.rules.exporter import CLOCK_EVENTS

GPU = "node, gpu, UUID, modelName"
"""The labels that name a GPU. Unlike the others, they outlive its pods and its exporter."""


def renamed(query: str, old: str, new: str) -> str:
    return f'label_replace({query}, "{new}", "$1", "{old}", "(.+)")'


def with_node(query: str) -> str:
    """The exporter's label for the node is `Hostname` up to 4.8.2, and `hostname` after that."""
    return renamed(renamed(query, "Hostname", "node"), "hostname", "node")


def by_gpu(query: str, *more: str) -> str:
    return f"max by ({', '.join([GPU, *more])}) ({with_node(query)})"


def throttled(first_bit: int, last_bit: int, *matchers: str) -> str:
    """1 while any of those bits is set, and otherwise 0. PromQL has no bitwise operators."""
    # A user's own list of metrics may have the field's former name.
    names = f'__name__=~"{CLOCK_EVENTS}|.+_CLOCK_THROTTLE_REASONS"'
    reasons = by_gpu("{" + ", ".join([names, *matchers]) + "}")
    return f"({reasons} % {2 * last_bit} >= bool {first_bit})"


THERMAL, POWER_BRAKE, POWER_CAP = (32, 64), (128, 128), (4, 4)
"""The first and the last bit of each reason for lower clocks."""
