from gpufleet.device_plugin.component import (
    DevicePluginRelease,
    DevicePluginReleaseArgs,
    DevicePluginSettings,
)

__all__ = ["DevicePluginRelease", "DevicePluginReleaseArgs", "DevicePluginSettings"]
