"""The operator, for GPU nodes that something else made."""

from gpufleet.config import read_config
from stacks.shared import described, operator


def main() -> None:
    config = read_config(described.DescribedConfig)
    pools = described.build(config["pools"], config["platform"])
    operator.install_operator(config, pools)
    operator.export_pools(config, pools)
