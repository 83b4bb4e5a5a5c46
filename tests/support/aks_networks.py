"""An AKS cluster whose pods have a subnet of their own."""

_NETWORK = "/subscriptions/0/resourceGroups/net/providers/Microsoft.Network/virtualNetworks/main"
PODS, NODES = f"{_NETWORK}/subnets/pods", f"{_NETWORK}/subnets/nodes"


def system_node_labels(kind="vnet"):
    parts = {"subscription": "0", "resourcegroup": "net", "name": "main", "subnet": "pods"}
    labels = {f"podnetwork-{key}": value for key, value in {**parts, "type": kind}.items()}
    return {f"kubernetes.azure.com/{k}": v for k, v in {**labels, "mode": "system"}.items()}
