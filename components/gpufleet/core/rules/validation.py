"""The operator's validations can pass, so that the ClusterPolicy becomes ready."""

from collections.abc import Iterator

from gpufleet.core.chart.variables import FALSE, is_true, may_be
from gpufleet.core.rules.base import Violation, warning
from gpufleet.core.rules.subject import Site, Subject
from gpufleet.core.rules.variable_conflicts import with_variable

_WORKLOAD = "WITH_WORKLOAD"


@warning("validation-cannot-pass")
def validation_cannot_pass(subject: Subject, site: Site) -> Iterator[Violation]:
    """From chart 26.7 the CUDA validation is built with CUDA 13, which has no code for Pascal or
    Volta. The plugin's validation, if it is given a workload, fails whenever every GPU of its node
    is in use. GPUs still work, but the ClusterPolicy is not ready.

    Fix: Set `WITH_WORKLOAD` to `false` for that validation. GpuOperatorRelease does so itself for
    the CUDA validation, unless `values` has its own `validator.cuda.env`.
    """
    values = subject.values
    if not site.operand("operator-validator"):
        return
    is_stock = values.line.validates_with_cuda_13 and not values.get("validator.version")
    too_old = [gpu for gpu in site.pool.gpus if gpu.newest_branch]
    if is_stock and too_old and not may_be(values, "validator.cuda", _WORKLOAD, FALSE):
        message = (
            f"The CUDA validation of chart {values.line.name} cannot run on the {too_old[0].name}."
        )
        yield with_variable(values, "validator.cuda", _WORKLOAD, "false", message)
    if site.operand("device-plugin") and is_true(values, "validator.plugin", _WORKLOAD):
        message = "The plugin's validation takes a GPU, so it fails on a node that has none free."
        yield with_variable(values, "validator.plugin", _WORKLOAD, "false", message)
