"""What a Talos node does with a new configuration, in each of the provider's apply modes."""

from collections.abc import Mapping
from typing import Any

from gpufleet.core import yaml_text
from sandbox.tools import SandboxError

# Talos 1.12 and 1.13 change these parts of `machine` while they run. The rest needs a reboot.
_CHANGED_LIVE = """
    ca acceptedCAs time certSANs install network sysfs sysctls logging controlPlane kubelet kernel
    registries pods seccompProfiles nodeAnnotations nodeLabels nodeTaints
"""


class TalosMachines:
    def __init__(self) -> None:
        self.dry_runs_fail = False
        """The provider's dry run gets no answer, as when a node is briefly out of reach."""
        self.reboots: list[str] = []
        """The address of each node that has rebooted."""
        self._booted_with: dict[str, dict[str, Any]] = {}

    def take(self, apply: Mapping[str, Any], machine: Mapping[str, Any]) -> bool:
        """Returns whether the configuration takes effect now, as opposed to at the next reboot.

        :param apply: The inputs of a ConfigurationApply. A node starts on its first base.
        :param machine: That section of the patched configuration.
        """
        node, mode = apply["node"], apply.get("applyMode", "auto")
        base = yaml_text.load_all(apply["machineConfigurationInput"])[0]["machine"]
        needs_reboot = _read_at_boot(machine) != self._booted_with.setdefault(
            node, _read_at_boot(base)
        )
        if mode == "staged_if_needing_reboot":
            mode = "staged" if needs_reboot and not self.dry_runs_fail else "auto"
        if mode == "no_reboot" and needs_reboot:
            raise SandboxError(f"Talos refuses the change to {node}, because it needs a reboot.")
        if mode == "reboot" or (mode == "auto" and needs_reboot):
            self.reboots.append(node)
            self._booted_with[node] = _read_at_boot(machine)
        return bool(mode != "staged")


def _read_at_boot(machine: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in machine.items() if key not in _CHANGED_LIVE.split()}
