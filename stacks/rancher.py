"""The operator on k3s, RKE2 or RKE, set up as Opni's GpuPolicyAdapter was."""

from typing import Annotated

from gpufleet import GpuPolicyAdapter
from gpufleet.arguments.validation import default, strict_keys
from gpufleet.policy_adapter.component import AdapterSettings
from stacks import common


@strict_keys
class Config(common.OperatorStackConfig, AdapterSettings, total=False):
    manifest_file: Annotated[str | None, default(None)]


def main() -> None:
    config = common.read_config(Config)
    path = config["manifest_file"]
    settings = common.operator_settings(config)
    settings["secret_values"] |= common.holds_secret("template")
    adapter = GpuPolicyAdapter(
        "gpu",
        kubernetes_provider=config["kubernetes_provider"],
        container_runtime=config["container_runtime"],
        images=config["images"],
        template=config["template"],
        pools=config["pools"],
        manifest=common.read_file("manifest_file", path) if path else None,
        **common.cluster_of(config),
        **settings,
    )
    common.export_pools(adapter.pools)
