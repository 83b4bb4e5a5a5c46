"""The few GKE calls that create a node pool. It keeps what it is sent, and adds GKE's defaults."""

import json
from typing import Any

_DEFAULT_ZONES = ("us-central1-a", "us-central1-b", "us-central1-c")
_BUNDLED_SSDS = {
    **{f"a2-ultragpu-{gpus}g": gpus for gpus in (1, 2, 4, 8)},
    **{f"a3-highgpu-{gpus}g": 2 * gpus for gpus in (1, 2, 4, 8)},
    **dict.fromkeys(("a3-megagpu-8g", "a3-edgegpu-8g"), 16),
    **dict.fromkeys(("a3-ultragpu-8g", "a4-highgpu-8g"), 32),
    "a4x-highgpu-4g": 4,
}


def _filled_in(config: dict[str, Any]) -> dict[str, Any]:
    defaults: dict[str, Any] = {"serviceAccount": "default"}
    if count := _BUNDLED_SSDS.get(config["machineType"]):
        defaults["ephemeralStorageLocalSsdConfig"] = {"localSsdCount": count}
    return defaults | config


class FakeGke:
    """A call or a pool that it does not know raises LookupError."""

    def __init__(self) -> None:
        self.private_clusters: set[str] = set()
        """The names of the clusters whose nodes get no public address by default."""
        self.requests: list[dict[str, Any]] = []
        """Each pool as the provider asked for it."""
        self._pools: dict[str, dict[str, Any]] = {}

    def has_private_nodes(self, pool: str) -> bool:
        (found,) = (it for it in self._pools.values() if it["name"] == pool)
        return bool(found["networkConfig"]["enablePrivateNodes"])

    def answer(self, method: str, path: str, body: str) -> str:
        if method == "POST" and path.endswith("/nodePools"):
            pool = json.loads(body)["nodePool"]
            self.requests.append(pool)
            # What a pool states wins over its cluster's default, even if it is false.
            network = {"enablePrivateNodes": path.split("/")[-2] in self.private_clusters}
            self._pools[f"{path}/{pool['name']}"] = {
                "version": "1.34.1-gke.100",
                "locations": _DEFAULT_ZONES,
                **pool,
                "config": _filled_in(pool["config"]),
                "networkConfig": network | pool.get("networkConfig", {}),
                "status": "RUNNING",
            }
            return json.dumps({"name": "operation", "status": "DONE"})
        if method != "GET":
            raise LookupError(method)
        if path.endswith("/nodePools"):
            pools = [pool for at, pool in self._pools.items() if at.startswith(path)]
            return json.dumps({"nodePools": pools})
        if path.split("/")[-2] == "clusters":
            return json.dumps({"status": "RUNNING"})
        return json.dumps(self._pools[path])
