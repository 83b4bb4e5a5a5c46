"""Compares what a Talos node is to be sent with what it was sent last.

A change to any input makes the provider send the node's whole configuration again.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from gpufleet.core.plan.impact import Effect, Impact, Watched, impacts_of
from gpufleet.core.text import squashed
from gpufleet.core.values import Opaque
from gpufleet.talos.settings import CLIENT_FIELDS

APPLY = "talos:machine/configurationApply:ConfigurationApply"
DEFAULT_MODE = "no_reboot"
_FORMER_DEFAULT_MODE = "staged_if_needing_reboot"

# `auto` reboots a node if any part of the configuration needs it, which only the node can tell.
# The provider turns the third mode into `auto` whenever its dry run fails.
MODES_THAT_CAN_REBOOT = ("reboot", "auto", _FORMER_DEFAULT_MODE)


class Apply(NamedTuple):
    """The inputs of one node's ConfigurationApply, under the names of their settings."""

    address: Any
    endpoint: Any
    client_configuration: Any
    base_configuration: Any
    patches: Any
    apply_mode: Any

    @classmethod
    def shown_by(cls, outputs: Mapping[str, Any]) -> "Apply | None":
        if not outputs:
            return None
        return cls(
            outputs.get("node"),
            outputs.get("endpoint") or outputs.get("node"),
            client_fields(outputs.get("clientConfiguration")),
            outputs.get("machineConfigurationInput"),
            outputs.get("configPatches") or [],
            outputs.get("applyMode"),
        )

    def with_default_mode(self, deployed: "Apply | None") -> "Apply":
        """A deployed node keeps the former default until it has to be sent something anyway."""
        former = self._replace(apply_mode=_FORMER_DEFAULT_MODE)
        return former if former == deployed else self._replace(apply_mode=DEFAULT_MODE)

    def reboots(self, pool: str, deployed: "Apply | None") -> Iterator[Impact]:
        """Where only the node can tell whether it reboots, this assumes that it does."""
        if self.apply_mode not in MODES_THAT_CAN_REBOOT:
            return
        effect, why = Effect.ROLLS_NODES, f"and `apply_mode` {self.apply_mode} allows a reboot"
        if deployed is None:
            yield Impact(pool, effect, f"`nodes` has a new entry, {why}")
            return
        inputs = self._asdict().items()
        watched = (Watched(key, value, effect, f"`{key}` changed, {why}") for key, value in inputs)
        yield from impacts_of(pool, watched, deployed._asdict())


def client_fields(configuration: Any) -> Any:
    """Reads the SDK's own type, or a mapping with keys in snake_case or camelCase."""
    if isinstance(configuration, Opaque):
        return configuration
    given = configuration if isinstance(configuration, Mapping) else {}
    by_name = {squashed(key): value for key, value in given.items()}
    return {f: by_name.get(squashed(f)) or getattr(configuration, f, None) for f in CLIENT_FIELDS}
