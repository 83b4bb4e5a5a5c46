"""NVIDIA GPU models: one row each."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum

from gpufleet.core.catalog.cards import CARDS
from gpufleet.core.patterns import regex
from gpufleet.core.text import squashed


class Architecture(StrEnum):
    PASCAL = "pascal"
    VOLTA = "volta"
    TURING = "turing"
    AMPERE = "ampere"
    ADA = "ada"
    HOPPER = "hopper"
    BLACKWELL = "blackwell"
    RUBIN = "rubin"


_BEFORE_TURING = (Architecture.PASCAL, Architecture.VOLTA)
_OPEN_MODULES_ONLY = (Architecture.BLACKWELL, Architecture.RUBIN)
_LAST_BRANCH_BEFORE_TURING = 580
_WITH_GRACE = ("GH200", "GB10", "GB200", "GB300")
GPUS_PER_NVSWITCH_BOARD = 8
VGA_CLASS, COMPUTE_CLASS = "0300", "0302"
_WITHOUT_DISPLAY = regex(r"(P4|P40|P100|V100|T4G?|L4|A30|A100|G?H[12]00|G?B[23]00)(-.*)?")


@dataclass(frozen=True)
class Gpu:
    """A GPU model. Build one yourself for a model that gpufleet does not list."""

    name: str
    architecture: Architecture
    oldest_branch: int = 0
    """The first driver branch that supports it."""
    devices: Mapping[str, str] = field(default_factory=dict, hash=False)
    """PCI device IDs, with their names in the database bundled with NVIDIA's KubeVirt plugin."""
    mig_profiles: tuple[str, ...] = ()
    nvswitch: bool = False
    """Whether it is usually sold on a board with NVSwitch, which needs the fabric manager."""

    def may_have_nvswitch(self, device_ids: Collection[str]) -> bool:
        """Whether the GPU may have NVSwitch. It has none if these IDs are all of PCIe cards."""
        names = [name for device, name in self.devices.items() if device in device_ids]
        are_cards = bool(names) and all("PCIe" in name or "NVL" in name for name in names)
        return self.nvswitch and not are_cards

    @property
    def newest_branch(self) -> int | None:
        return _LAST_BRANCH_BEFORE_TURING if self.architecture in _BEFORE_TURING else None

    @property
    def kernel_modules(self) -> tuple[str, ...]:
        """The module flavours that it can use, the preferred one first."""
        if self.architecture in _BEFORE_TURING:
            return ("proprietary",)
        is_open_only = self.architecture in _OPEN_MODULES_ONLY or self.has_grace_cpu
        return ("open",) if is_open_only else ("open", "proprietary")

    @property
    def has_grace_cpu(self) -> bool:
        """Whether it shares a board, and its memory, with NVIDIA's Arm processor."""
        return self.name in _WITH_GRACE

    @property
    def pci_class(self) -> str | None:
        """The card's PCI class, or None if that depends on the board or its display mode."""
        return COMPUTE_CLASS if _WITHOUT_DISPLAY.fullmatch(self.name) else None

    def slices(self, profile: str) -> int:
        """Returns how many slices of this MIG profile fit on the GPU."""
        units, memory = int(profile[0]), profile.partition(".")[2]
        # A 1g profile with a 2g profile's memory takes a quarter of the card's.
        if units == 1 and f"2g.{memory}" in self.mig_profiles:
            return 4
        return max((int(name[0]) for name in self.mig_profiles), default=0) // units

    def runs_on(self, branch: int) -> bool:
        return self.oldest_branch <= branch <= (self.newest_branch or branch)


def _gpu(
    name: str,
    architecture: str,
    oldest_branch: int,
    devices: Mapping[str, str],
    mig: str = "",
    nvswitch: bool = False,
) -> Gpu:
    profiles = tuple(mig.split())
    return Gpu(name, Architecture(architecture), oldest_branch, devices, profiles, nvswitch)


_MIG_40GB = "1g.5gb 1g.10gb 2g.10gb 3g.20gb 4g.20gb 7g.40gb"
_MIG_80GB = "1g.10gb 1g.20gb 2g.20gb 3g.40gb 4g.40gb 7g.80gb"

# fmt: off
_ROWS = (
    _gpu("P4", "pascal", 0, {"1bb3": "GP104GL [Tesla P4]"}),
    _gpu("P40", "pascal", 0, {"1b38": "GP102GL [Tesla P40]"}),
    _gpu("P100", "pascal", 0, {
        "15f7": "GP100GL [Tesla P100 PCIe 12GB]",
        "15f8": "GP100GL [Tesla P100 PCIe 16GB]",
        "15f9": "GP100GL [Tesla P100 SXM2 16GB]",
    }),
    _gpu("V100", "volta", 0, {
        "1db1": "GV100GL [Tesla V100 SXM2 16GB]",
        "1db4": "GV100GL [Tesla V100 PCIe 16GB]",
        "1db5": "GV100GL [Tesla V100 SXM2 32GB]",
        "1db6": "GV100GL [Tesla V100 PCIe 32GB]",
        "1df6": "GV100GL [Tesla V100S PCIe 32GB]",
    }),
    _gpu("T4", "turing", 0, {"1eb8": "TU104GL [Tesla T4]"}),
    _gpu("T4G", "turing", 470, {"1eb4": "TU104GL [T4G]"}),
    _gpu("A2", "ampere", 470, {"25b6": "GA107GL [A2 / A16]"}),
    _gpu("A10", "ampere", 460, {"2236": "GA102GL [A10]"}),
    _gpu("A10G", "ampere", 470, {"2237": "GA102GL [A10G]"}),
    _gpu("A16", "ampere", 470, {"25b6": "GA107GL [A2 / A16]"}),
    _gpu("A30", "ampere", 460, {"20b7": "GA100GL [A30 PCIe]"}, "1g.6gb 2g.12gb 4g.24gb"),
    _gpu("A40", "ampere", 460, {"2235": "GA102GL [A40]"}),
    _gpu("A100-40GB", "ampere", 450, {
        "20b0": "GA100 [A100 SXM4 40GB]",
        "20b1": "GA100 [A100 PCIe 40GB]",
        "20f1": "GA100 [A100 PCIe 40GB]",
    }, _MIG_40GB, nvswitch=True),
    _gpu("A100-80GB", "ampere", 450, {
        "20b2": "GA100 [A100 SXM4 80GB]",
        "20b5": "GA100 [A100 PCIe 80GB]",
    }, _MIG_80GB, nvswitch=True),
    # The A800, L20, H800 and H20 have no PCI IDs here. A deployed pool may give such an ID
    # together with a similar model's name, and would be refused if the ID were known.
    _gpu("A800", "ampere", 515, {}, f"1g.5gb 2g.10gb 3g.20gb 4g.20gb 7g.40gb {_MIG_80GB}"),
    _gpu("L20", "ada", 535, {}),
    _gpu("H800", "hopper", 525, {}, _MIG_80GB, nvswitch=True),
    _gpu("H20", "hopper", 535, {}, "1g.12gb 1g.24gb 2g.24gb 3g.48gb 4g.48gb 7g.96gb "
         "1g.18gb 1g.35gb 2g.35gb 3g.71gb 4g.71gb 7g.141gb", nvswitch=True),
    _gpu("RTX-A5000", "ampere", 460, {"2231": "GA102GL [RTX A5000]"}),
    _gpu("RTX-A6000", "ampere", 460, {"2230": "GA102GL [RTX A6000]"}),
    _gpu("RTX-3080-Ti", "ampere", 460, {"2208": "GA102 [GeForce RTX 3080 Ti]"}),
    _gpu("RTX-3090", "ampere", 455, {"2204": "GA102 [GeForce RTX 3090]"}),
    _gpu("L4", "ada", 525, {"27b8": "AD104GL [L4]"}),
    _gpu("L40", "ada", 525, {"26b5": "AD102GL [L40]"}),
    _gpu("L40S", "ada", 535, {"26b9": "AD102GL [L40S]"}),
    _gpu("RTX-6000-Ada", "ada", 525, {"26b1": "AD102GL [RTX 6000 Ada Generation]"}),
    _gpu("RTX-4090", "ada", 520, {"2684": "AD102 [GeForce RTX 4090]"}),
    _gpu("H100", "hopper", 520, {
        "2330": "GH100 [H100 SXM5 80GB]",
        "2331": "GH100 [H100 PCIe]",
    }, _MIG_80GB, nvswitch=True),
    _gpu("H100-NVL", "hopper", 535, {"2321": "GH100 [H100L 94GB]"},
         "1g.12gb 1g.24gb 2g.24gb 3g.47gb 4g.47gb 7g.94gb"),
    _gpu("H200", "hopper", 535, {
        "2335": "GH100 [H200 SXM 141GB]",
        "233b": "GH100 [H200 NVL]",
    }, "1g.18gb 1g.35gb 2g.35gb 3g.71gb 4g.71gb 7g.141gb", nvswitch=True),
    # Both the 96 GB and the 144 GB model.
    _gpu("GH200", "hopper", 535, {},
         "1g.12gb 1g.24gb 2g.24gb 3g.48gb 4g.48gb 7g.96gb "
         "1g.18gb 1g.36gb 2g.36gb 3g.72gb 4g.72gb 7g.144gb"),
    _gpu("B200", "blackwell", 570, {"2901": "GB100 [B200]"},
         "1g.23gb 1g.45gb 2g.45gb 3g.90gb 4g.90gb 7g.180gb", nvswitch=True),
    _gpu("GB200", "blackwell", 570, {"2941": "GB100 [HGX GB200]"},
         "1g.23gb 1g.47gb 2g.47gb 3g.93gb 4g.93gb 7g.186gb"),
    _gpu("B300", "blackwell", 580, {},
         "1g.34gb 1g.67gb 2g.67gb 3g.135gb 4g.135gb 7g.269gb", nvswitch=True),
    _gpu("GB300", "blackwell", 580, {}, "1g.35gb 1g.70gb 2g.70gb 3g.139gb 4g.139gb 7g.278gb"),
    _gpu("GB10", "blackwell", 580, {}),
    _gpu("RTX-PRO-4500", "blackwell", 570, {"2c31": "GB203GL [RTX PRO 4500 Blackwell]"}),
    _gpu("RTX-PRO-6000", "blackwell", 570, {
        "2bb1": "GB202GL [RTX PRO 6000 Blackwell Workstation Edition]",
        "2bb4": "GB202GL [RTX PRO 6000 Blackwell Max-Q Workstation Edition]",
        "2bb5": "GB202GL [RTX PRO 6000 Blackwell Server Edition]",
    }, "1g.24gb 2g.48gb 4g.96gb"),
    _gpu("RTX-5090", "blackwell", 570, {"2b85": "GB202 [GeForce RTX 5090]"}),
    # The card in EC2's g7 instances needs a newer driver than the workstation one.
    _gpu("RTX-PRO-4500-Server", "blackwell", 595, {}),
    # No driver before 595 lists it. NVIDIA has not said which is the first.
    _gpu("Rubin", "rubin", 595, {}),
    *(_gpu(name, *card) for name, card in CARDS.items()),
)
# fmt: on

_BY_NAME = {gpu.name: gpu for gpu in _ROWS}
_A100_40, _A100_80 = _BY_NAME["A100-40GB"], _BY_NAME["A100-80GB"]
_EITHER_A100 = replace(
    _A100_40,
    name="A100",
    devices={**_A100_40.devices, **_A100_80.devices},
    mig_profiles=tuple(dict.fromkeys(_A100_40.mig_profiles + _A100_80.mig_profiles)),
)

GPUS: Mapping[str, Gpu] = {**_BY_NAME, "A100": _EITHER_A100}


def bare_name(name: str) -> str:
    """Returns the name without case, punctuation or the words that the vendor puts around it."""
    around = r"^(nvidia)?(tesla|geforce|quadro(?=t\d))?|blackwell|(generation|edition)$"
    return re.sub(around, "", squashed(name))


# People say A2000 for the RTX A2000, and P2000 for the Quadro P2000.
_SHORT_NAME = regex(r"(?:RTX-(?=A)|Quadro-(?!RTX))(.*)")
_BY_BARE_NAME = {
    **{squashed(match[1]): gpu for gpu in _ROWS if (match := _SHORT_NAME.fullmatch(gpu.name))},
    **{squashed(name): gpu for name, gpu in GPUS.items()},
    "a10040": GPUS["A100-40GB"],
    "a10080": GPUS["A100-80GB"],
    "dgxspark": GPUS["GB10"],
    "h10080": GPUS["H100"],
    "h10080gb": GPUS["H100"],
    "h200141gb": GPUS["H200"],
    "rtxpro6000server": GPUS["RTX-PRO-6000"],
    "rtxpro6000workstation": GPUS["RTX-PRO-6000"],
}


def find_gpu(name: str) -> Gpu | None:
    """Looks up a model by name. A card's memory size, as in `RTX 3060 12GB`, is ignored."""
    if found := _BY_BARE_NAME.get(bare_name(name)):
        return found
    card = _BY_BARE_NAME.get(bare_name(re.sub(r"(?i)[ -]\d{1,2} ?GB$", "", name.strip())))
    return card if card and (card.name in CARDS or card.name.startswith("RTX")) else None


def gpu_in_product(product: str) -> Gpu | None:
    """Finds the model in a longer name, such as the node label `NVIDIA-A100-SXM4-80GB`."""
    words = re.sub(r"(?i)\b(sxm\d*|pcie|hbm\w*)\b|-mig-.*", "", product).replace("-", " ").split()
    candidates = (find_gpu(" ".join(words[:count])) for count in range(len(words), 0, -1))
    return next(filter(None, candidates), None)


def gpu_with_device(device_id: str) -> Gpu | None:
    return next((gpu for gpu in _ROWS if device_id in gpu.devices), None)


def device_named(product: str) -> str | None:
    """Returns the device ID for a name in the PCI database, unless several IDs share that name."""
    ids = {id_ for gpu in _ROWS for id_, name in gpu.devices.items() if name == product}
    return ids.pop() if len(ids) == 1 else None
