"""The arguments of GpuOperatorRelease."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Required

from gpufleet.alerts.settings import AlertSettings
from gpufleet.arguments.secrets import VgpuLicense
from gpufleet.arguments.types import Allocation, ChartVersion, Labels, ObjectName, ReleaseName
from gpufleet.arguments.validation import default
from gpufleet.base.component import GivenMembers
from gpufleet.base.release import ReleaseSettings
from gpufleet.base.target import ClusterArgs
from gpufleet.core.chart.lines import DEFAULT_VERSION
from gpufleet.cuda_check.settings import CudaCheckSettings
from gpufleet.openshift.settings import OpenShiftSettings


class GpuOperatorSettings(
    ReleaseSettings, CudaCheckSettings, AlertSettings, OpenShiftSettings, total=False
):
    namespace: Annotated[ObjectName | None, default(None)]
    """The operator's namespace. Default: `gpu-operator`, or `nvidia-gpu-operator` on OpenShift."""
    chart_version: Annotated[ChartVersion, default(DEFAULT_VERSION)]
    """Any [chart version](chart-versions.md) in the chart lines 25.10, 26.3 and 26.7."""
    allocation: Annotated[Allocation, default("device-plugin")]
    """`dra` hands out GPUs to [resource claims](dra.md). It cannot change on a running release."""
    release_name: Annotated[ReleaseName | None, default(None)]
    """The Helm release's name. Default: `gpu-operator`."""
    adopt: Annotated[bool, default(False)]
    """[Takes over](adoption.md) the Helm release that runs already, if the program matches it."""
    rollout_order: Annotated[Sequence[str], default([])]
    """The pools that change their driver first, in this order. Default: the order of `pools`."""
    existing_drivers: Annotated[bool, default(False)]
    """Create no NVIDIADriver and no COS installer. Your own drivers, or the chart's default one,
    must then serve the pools."""
    existing_nfd: Annotated[bool, default(False)]
    """The cluster already runs Node Feature Discovery, so install none."""
    service_monitor_labels: Annotated[Labels, default({})]
    """Labels on the DCGM exporter's ServiceMonitor, for your Prometheus to select."""
    service_monitor_interval: Annotated[str | None, default(None)]
    """How often Prometheus scrapes it, such as `30s`. Default: the chart's 15 seconds."""
    values: Annotated[Mapping[str, Any], default({})]
    """Helm values merged over the derived ones, then checked. A string may be an Output."""
    vgpu_license: Annotated[VgpuLicense | None, default(None)]
    """The [licence](#vgpulicense) for container pools whose nodes are vGPU guests."""
    secret_values: Annotated[bool, default(False)]
    """Keep all the values secret in the state. A secret Output in `values` is secret anyway."""


class GpuOperatorReleaseArgs(GpuOperatorSettings, ClusterArgs, total=False):
    pools: Required[GivenMembers]
    """The pools to serve: pool components, [described pools](concepts.md#described-pool), or
    outputs that describe [another stack's pools](several-stacks.md)."""
