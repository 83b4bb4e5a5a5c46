"""ClaudieGpuCluster arguments for the four kinds of cluster in Claudie's GPU guide."""

GCP_IMAGE = "ubuntu-2404-noble-amd64-v20251001"
TEMPLATES = "https://github.com/berops/claudie-config"
PLACES = {
    "aws": {"region": "eu-central-1", "zone": "eu-central-1a", "image": "ami-07eef52105e8a2059"},
    "gcp": {"region": "us-central1", "zone": "us-central1-a", "image": GCP_IMAGE},
    "exoscale": {"region": "ch-gva-2", "image": "Linux Ubuntu 24.04 LTS 64-bit"},
}
CONTROL_TYPES = {"aws": "t3.medium", "gcp": "e2-medium", "exoscale": "standard.medium"}
T4_ON_N1 = {"server_type": "n1-standard-4", "gpu_type": "nvidia-tesla-t4"}


def cluster_on(cloud, gpu_pool, tag=None, **settings):
    place = {"provider": f"{cloud}-1", **PLACES[cloud]}
    provider = {"type": cloud, "secret": {"name": f"{cloud}-secret", "namespace": "secrets"}}
    if tag:
        path = f"templates/terraformer/{cloud}"
        provider["templates"] = {"repository": TEMPLATES, "tag": tag, "path": path}
    return {
        "claudie_version": "v0.16.0",
        "kubernetes_version": "v1.34.0",
        "providers": {f"{cloud}-1": provider},
        "control_pools": {"control": {**place, "server_type": CONTROL_TYPES[cloud], "count": 1}},
        "pools": {"gpus": {**place, "storage_disk_size": 50, **gpu_pool}},
        **settings,
    }


EXAMPLES = {
    "aws": cluster_on("aws", {"server_type": "g4dn.xlarge", "count": 2}),
    "gcp": cluster_on("gcp", {**T4_ON_N1, "count": 2}, "v0.11.4"),
    "gcp-spot": cluster_on("gcp", {**T4_ON_N1, "spot": True, "max_size": 4}, "v0.11.4"),
    "exoscale": cluster_on(
        "exoscale", {"server_type": "gpu2.small", "region": "at-vie-1", "count": 1}, "v0.9.18"
    ),
}
