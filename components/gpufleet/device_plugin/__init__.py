from gpufleet.device_plugin.component import DevicePluginRelease
from gpufleet.device_plugin.settings import DevicePluginReleaseArgs, DevicePluginSettings

__all__ = ["DevicePluginRelease", "DevicePluginReleaseArgs", "DevicePluginSettings"]
