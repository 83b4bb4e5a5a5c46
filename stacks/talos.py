"""GPU containers on Talos, with the standalone device plugin or, from 1.13, the operator."""

from typing import Annotated, Literal

from gpufleet import DevicePluginRelease
from gpufleet.config import Section, default, read_config, refusal
from gpufleet.device_plugin.settings import DevicePluginSettings
from stacks.shared import operator, talos


class Config(talos.TalosConfig, operator.OperatorStackConfig, total=False):
    release: Annotated[Literal["device_plugin", "operator", "none"] | None, default(None)]
    device_plugin: Section[DevicePluginSettings]


def main() -> None:
    config = read_config(Config)
    release = config["release"] or _release_with_settings()
    pools = talos.build(config)
    if release == "device_plugin":
        plugin = DevicePluginRelease(
            "gpu", pools=pools, **operator.cluster_of(config), **config["device_plugin"]
        )
        operator.share_pools(config, pools)
        operator.export_pools(config, pools, runtime_class_name=plugin.runtime_class_name)
        return
    if release == "operator":
        operator.install_operator(config, pools)
    else:
        operator.share_pools(config, pools)
    operator.export_pools(config, pools)


def _release_with_settings() -> str:
    given = [key for key in ("device_plugin", "operator") if operator.has_key(key)]
    if len(given) > 1:
        message = "The stack has settings for both device_plugin and operator, and installs one."
        raise refusal("release", message, "Remove one of them, or choose in release.")
    return given[0] if given else "device_plugin"
