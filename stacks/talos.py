"""GPU containers on Talos 1.12, with the standalone device plugin."""

from gpufleet import DevicePluginRelease
from gpufleet.arguments.validation import strict_keys
from gpufleet.device_plugin.component import DevicePluginSettings
from stacks import common, talos_pools


@strict_keys
class Config(talos_pools.TalosConfig, total=False):
    device_plugin: common.Section[DevicePluginSettings]


def main() -> None:
    config = common.read_config(Config)
    pools = talos_pools.build(config)
    plugin = DevicePluginRelease(
        "gpu", pools=pools, **common.cluster_of(config), **config["device_plugin"]
    )
    common.export_pools(pools, runtime_class_name=plugin.runtime_class_name)
