"""vGPU profiles, and the licence that a guest needs."""

import re
from typing import NamedTuple

from gpufleet.core.catalog.cards import CARDS
from gpufleet.core.catalog.gpus import Gpu
from gpufleet.core.patterns import regex

LICENSE_FILE, TOKEN_FILE = "gridd.conf", "client_configuration_token.tok"

_PROFILE = regex(r"(?:([A-Za-z0-9 ]+) )?(([A-Za-z0-9]+(?:-Ada)?)(?:-\d+){1,2}[ABCQ](?:ME|GFX)?)")
# The driver names these boards' devices GRID, and later ones NVIDIA.
_GRID_BOARDS = regex(r"[MPTV]\d|A100|A800|RTX[68]000P?$")
_BOARDS_WITH_LONG_NAMES = ("DC", "6000D")
# On these boards, time-sliced profiles divide the memory evenly.
_MEMORY_GB = {
    **dict.fromkeys(("A2", "A16", "T4", "V100", "V100L", "V100X"), 16),
    **dict.fromkeys(("A10", "A30", "L2", "L4", "RTXA5000", "RTXA5500", "RTX6000P"), 24),
    **dict.fromkeys(("V100D", "V100DX", "V100S", "RTX5000-Ada"), 32),
    **dict.fromkeys(("A100", "A100X"), 40),
    **dict.fromkeys(("A40", "L20", "L40", "L40S", "RTXA6000", "RTX6000-Ada", "RTX8000P"), 48),
    **dict.fromkeys(("A100D", "A100DX", "H100", "H100XM"), 80),
}
_SMALLEST_COMPUTE_GB = 4


class VgpuProfile(NamedTuple):
    name: str
    """As NVIDIA's vGPU device manager knows it: `A10-12Q`."""
    device: str
    """As the driver names the mediated device: `NVIDIA A10-12Q`."""
    board: str

    @classmethod
    def parse(cls, text: object) -> "VgpuProfile":
        """Reads the profile's name or the device's. Raises ValueError."""
        match = _PROFILE.fullmatch(text) if isinstance(text, str) else None
        if match is None:
            raise ValueError(f"{text!r} is not a vGPU profile.")
        prefix, name, board = match.groups()
        if board in _BOARDS_WITH_LONG_NAMES and not prefix:
            raise ValueError(
                f"{text!r} does not tell the device's whole name, which KubeVirt needs."
            )
        prefix = prefix or ("GRID" if _GRID_BOARDS.match(board) else "NVIDIA")
        return cls(name, f"{prefix} {name}", board)

    @property
    def resource_name(self) -> str:
        return "nvidia.com/" + re.sub(r"\s+", "_", self.device)

    def why_not_built_in(self) -> str | None:
        """Why the operator's own list of profiles lacks it, as far as its name tells."""
        *slices, last = self.name.removeprefix(f"{self.board}-").split("-")
        size, series = re.findall(r"(\d+)(.)", last)[0]
        memory = _MEMORY_GB.get(self.board)
        if series not in "CQ":
            return "it has only the C and Q series"
        if series == "C" and int(size) < _SMALLEST_COMPUTE_GB:
            return f"the C series starts at {_SMALLEST_COMPUTE_GB} GB"
        if memory and not slices and (int(size) == 0 or memory % int(size)):
            return f"{size} does not divide the board's {memory} GB"
        return None

    def fits(self, gpu: Gpu) -> bool:
        if gpu.name in CARDS:
            return True  # A card's profiles need not be named after it.
        model = gpu.name.partition("-")[0]
        if model == "RTX":
            return self.board.startswith(("RTX", *_BOARDS_WITH_LONG_NAMES))
        # Letters after the model mark variants of a board, except on the L40.
        is_variant = re.fullmatch(rf"{re.escape(model)}[A-Z]*", self.board) is not None
        return is_variant and (self.board != "L40S" or model == "L40S")


class License(NamedTuple):
    is_nls: bool = True
    secret: str | None = None
    config_map: str | None = None
