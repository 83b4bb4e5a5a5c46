"""IBM Cloud's VPC worker flavors, whose names say which GPUs they have and how many."""

import re
from typing import NamedTuple

from gpufleet.core.catalog.gpus import GPUS, Gpu
from gpufleet.core.findings import Problems

_FLAVOR = re.compile(r"[a-z][a-z0-9-]*\.\d+x\d+(?:\.(?P<count>\d*)(?P<model>[a-z][a-z0-9]*))?")
_MODELS = {
    "v100": "V100",
    "l4": "L4",
    "l40s": "L40S",
    "a100p": "A100-80GB",
    "h100": "H100",
    "h200": "H200",
    "b300": "B300",
}
_OTHER_MAKERS = ("gaudi", "mi3")
_EXAMPLE = "Use a GPU flavor such as gx3.16x80.l4; `ibmcloud oc flavors` lists a zone's."


class Flavor(NamedTuple):
    gpu: Gpu | None = None
    gpu_count: int | None = None


def read_flavor(name: str, stated: Gpu | None, problems: Problems) -> Flavor:
    """Reads the GPUs from a flavor's name. `stated` is the model for a flavor that is not known."""
    parts = _FLAVOR.fullmatch(name)
    if not parts:
        problems.add("flavor", f"{name!r} is not a worker flavor.", _EXAMPLE)
    elif not name.startswith("g") or not parts["model"]:
        problems.add("flavor", f"{name} has no GPU.", _EXAMPLE)
    elif parts["model"].startswith(_OTHER_MAKERS):
        problems.add("flavor", f"The accelerators of {name} are not NVIDIA's.", _EXAMPLE)
    else:
        known = GPUS.get(_MODELS.get(parts["model"], ""))
        if not (known or stated):
            message = f"gpufleet does not know the GPU of {name}."
            problems.add("flavor", message, "Check its spelling, or state the model in gpu.")
        elif known and stated not in (None, known):
            problems.add("gpu", f"{name} has the {known.name}.", "Remove gpu.")
        return Flavor(known or stated, int(parts["count"] or 1))
    return Flavor()
