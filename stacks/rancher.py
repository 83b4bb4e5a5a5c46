"""The operator on k3s, RKE2 or RKE, set up as Opni's GpuPolicyAdapter was."""

from typing import Annotated

from gpufleet import GpuPolicyAdapter
from gpufleet.config import default, read_config, read_file
from gpufleet.policy_adapter.settings import AdapterSettings
from stacks.shared import operator


class Config(operator.OperatorStackConfig, AdapterSettings, total=False):
    manifest_file: Annotated[str | None, default(None)]


def main() -> None:
    config = read_config(Config)
    path = config["manifest_file"]
    settings = operator.operator_settings(config, config["pools"] or ())
    settings["secret_values"] |= operator.holds_secret("template")
    adapter = GpuPolicyAdapter(
        "gpu",
        kubernetes_provider=config["kubernetes_provider"],
        container_runtime=config["container_runtime"],
        images=config["images"],
        template=config["template"],
        pools=config["pools"],
        manifest=read_file("manifest_file", path) if path else None,
        **operator.cluster_of(config),
        **settings,
    )
    operator.share_pools(config, adapter.pools)
    operator.export_pools(config, adapter.pools)
