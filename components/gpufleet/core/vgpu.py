"""vGPU profiles, and the licence that a guest needs."""

import re
from typing import NamedTuple

from gpufleet.core.gpus import Gpu

LICENSE_FILE, TOKEN_FILE = "gridd.conf", "client_configuration_token.tok"

_PROFILE = re.compile(
    r"(?:([A-Za-z0-9 ]+) )?(([A-Za-z0-9]+(?:-Ada)?)(?:-\d+){1,2}[ABCQ](?:ME|GFX)?)"
)
# The driver names these boards' devices GRID, and later ones NVIDIA.
_GRID_BOARDS = re.compile(r"[MPTV]\d|A100|A800|RTX[68]000P?$")
_BOARDS_WITH_LONG_NAMES = ("DC", "6000D")


class VgpuProfile(NamedTuple):
    name: str
    """As NVIDIA's vGPU device manager knows it: `A10-12Q`."""
    device: str
    """As the driver names the mediated device: `NVIDIA A10-12Q`."""
    board: str

    @classmethod
    def parse(cls, text: object) -> "VgpuProfile":
        """From the profile's name or the device's. Raises ValueError."""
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

    def fits(self, gpu: Gpu) -> bool:
        model = gpu.name.partition("-")[0]
        if model == "RTX":
            return self.board.startswith(("RTX", *_BOARDS_WITH_LONG_NAMES))
        # Letters after the model mark variants of a board, except on the L40.
        return bool(re.fullmatch(rf"{re.escape(model)}[A-Z]*", self.board)) and (
            self.board != "L40S" or model == "L40S"
        )


class License(NamedTuple):
    is_nls: bool = True
    secret: str | None = None
    config_map: str | None = None
