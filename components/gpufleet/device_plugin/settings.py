"""The arguments of DevicePluginRelease."""

from typing import Annotated, Required

from gpufleet.arguments.types import ObjectName
from gpufleet.arguments.validation import default
from gpufleet.base.component import GivenMembers
from gpufleet.base.release import ReleaseSettings
from gpufleet.base.target import ClusterArgs
from gpufleet.cuda_check.settings import CudaCheckSettings
from gpufleet.device_plugin.plan import RELEASE_NAME


class DevicePluginSettings(ReleaseSettings, CudaCheckSettings, total=False):
    namespace: Annotated[ObjectName, default(RELEASE_NAME)]
    """The namespace in which the plugin runs."""


class DevicePluginReleaseArgs(DevicePluginSettings, ClusterArgs, total=False):
    pools: Required[GivenMembers]
    """The pools to serve. They must run containers, on an image with the driver and the toolkit."""
