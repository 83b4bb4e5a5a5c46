"""The pieces of PromQL that the alerts and the dashboard share."""

GPU = "node, gpu, UUID, modelName"
"""The labels that name a GPU. Unlike the others, they outlive its pods and its exporter."""


def renamed(query: str, old: str, new: str) -> str:
    return f'label_replace({query}, "{new}", "$1", "{old}", "(.+)")'


def with_node(query: str) -> str:
    """The exporter's label for the node is `Hostname` up to 4.8.2, and `hostname` after that."""
    return renamed(renamed(query, "Hostname", "node"), "hostname", "node")


def by_gpu(query: str, *more: str) -> str:
    return f"max by ({', '.join([GPU, *more])}) ({with_node(query)})"


def throttled(first_bit: int, last_bit: int, matchers: str = "") -> str:
    """1 while any of those bits is set, and otherwise 0. PromQL has no bitwise operators."""
    reasons = by_gpu(f"DCGM_FI_DEV_CLOCK_THROTTLE_REASONS{matchers}")
    return f"({reasons} % {2 * last_bit} >= bool {first_bit})"


THERMAL, POWER_BRAKE, POWER_CAP = (32, 64), (128, 128), (4, 4)
"""The first and the last bit of each reason for lower clocks."""
