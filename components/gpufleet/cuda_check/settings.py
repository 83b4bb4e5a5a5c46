"""The releases' arguments for the CUDA check."""

from typing import Annotated

from typing_extensions import TypedDict

from gpufleet.arguments.types import Text
from gpufleet.arguments.validation import default, strict_keys
from gpufleet.core.findings import Problems


@strict_keys
class CudaCheckSettings(TypedDict, total=False):
    cuda_check: Annotated[bool, default(False)]
    """Fail `up` unless a [CUDA sample](cuda-check.md) runs on each container pool."""
    cuda_check_wake: Annotated[bool, default(False)]
    """Also check a pool that is scaled to zero, which makes its autoscaler start a node."""
    cuda_check_minutes: Annotated[float, default(20, gt=0)]
    """How long a node may take to start, get its driver and run the sample."""
    cuda_check_image: Annotated[Text | None, default(None)]
    """An image that exits with 0 only if its GPU works. Default: NVIDIA's vector addition."""


def check_cuda_settings(args: CudaCheckSettings, problems: Problems) -> None:
    for setting in ("cuda_check_wake", "cuda_check_image"):
        if args.get(setting) and not args["cuda_check"]:
            problems.add(setting, "It has no effect without cuda_check.", "Set cuda_check too.")
