"""GPU containers on Talos 1.12, with the standalone device plugin."""

from gpufleet import DevicePluginRelease
from gpufleet.config import Section, read_config
from gpufleet.device_plugin.settings import DevicePluginSettings
from stacks.shared import operator, talos


class Config(talos.TalosConfig, total=False):
    device_plugin: Section[DevicePluginSettings]


def main() -> None:
    config = read_config(Config)
    pools = talos.build(config)
    plugin = DevicePluginRelease(
        "gpu", pools=pools, **operator.cluster_of(config), **config["device_plugin"]
    )
    operator.export_pools(pools, runtime_class_name=plugin.runtime_class_name)
