"""The device plugin's ConfigMap, from the pools' sharing.

The plugin reloads when a node's label names another entry, but not when an entry is edited. So a
pool whose label changes reach its nodes names an entry after its contents. Any other pool keeps
one entry, and a change to it renames the ConfigMap, which restarts the plugin on every node.
"""

import hashlib
import json
from collections.abc import Sequence

from gpufleet.core.pools.pool import Pool


def entries(pools: Sequence[Pool]) -> dict[str, str]:
    """The ConfigMap's entries by name. There are none unless some pool has replicas."""
    if not any(pool.sharing.method for pool in pools):
        return {}
    # A node may keep the label after its pool stops sharing, and a missing entry stops the plugin.
    needing = (p for p in pools if p.sharing.method or (p.runs_containers and not p.relabels_nodes))
    return dict(sorted((pool.plugin_entry, pool.sharing.plugin_config) for pool in needing))


def config_map_name(pools: Sequence[Pool]) -> str:
    edited = entries([pool for pool in pools if pool.sharing.method and not pool.relabels_nodes])
    digest = hashlib.sha256(json.dumps(edited).encode()).hexdigest()[:8]
    return f"gpufleet-sharing-{digest}" if edited else "gpufleet-sharing"
