"""Looks up a GKE cluster, and the kubeconfig that reaches it."""

import os
from collections.abc import Hashable

import pulumi
import pulumi_gcp as gcp

from gpufleet.base.lookups import cluster_look_up
from gpufleet.cluster.kubeconfig import exec_kubeconfig
from gpufleet.engine.inputs import content_of
from gpufleet.engine.run import Case
from gpufleet.gcp.settings import GcpSpotGpuPoolArgs, GkeLogin
from gpufleet.safeguards.api_server import Obstacle

# With any of these, the provider does not act as the application default credentials.
_OWN_IDENTITY_SETTINGS = ("credentials", "access_token", "impersonate_service_account")
_OWN_IDENTITY_KEYS = (
    "credentials",
    "accessToken",
    "impersonateServiceAccount",
    "externalCredentials",
)
_OWN_IDENTITY_VARIABLES = (
    "GOOGLE_CREDENTIALS",
    "GOOGLE_CLOUD_KEYFILE_JSON",
    "GCLOUD_KEYFILE_JSON",
    "GOOGLE_OAUTH_ACCESS_TOKEN",
    "GOOGLE_IMPERSONATE_SERVICE_ACCOUNT",
)


def look_up(
    args: GcpSpotGpuPoolArgs, case: Case, identity: Hashable
) -> tuple[pulumi.Output[gcp.container.GetClusterResult], pulumi.Output[str]]:
    name = args["cluster_name"]
    cluster = cluster_look_up(
        case,
        ("gke", identity),
        name,
        lambda opts: gcp.container.get_cluster_output(
            name=name, location=args["location"], project=args["project"], opts=opts
        ),
    )
    login = args["login"] or _login_like(case.resource.get_provider("gcp:index:Any"))
    return cluster, pulumi.Output.all(cluster, login).apply(lambda known: _kubeconfig_for(*known))


def obstacles(cluster: gcp.container.GetClusterResult) -> list[Obstacle]:
    """Returns what may keep this machine from reaching the cluster's endpoint."""
    if _is_dns(cluster.endpoint or ""):
        configs = cluster.control_plane_endpoints_configs or ()
        dns = (it for config in configs for it in config.get("dns_endpoint_configs") or ())
        if all(it.get("allow_external_traffic") for it in dns):
            return []
        message = "The cluster has only a DNS endpoint, which does not allow external traffic."
        return [Obstacle(message, "Update the cluster with gcloud's --enable-dns-access.")]
    by_dns = (
        "Or turn on the cluster's DNS access, run `gcloud container clusters get-credentials` with "
        "--dns-endpoint, and give the release that context."
    )
    if any(it.get("enable_private_endpoint") for it in cluster.private_cluster_configs or ()):
        message = "The cluster's API server has no public address."
        return [Obstacle(message, f"Run Pulumi in the cluster's network. {by_dns}")]
    if cluster.master_authorized_networks_configs:
        message = "The cluster's API server admits only its authorized networks."
        return [Obstacle(message, f"Add this machine's public address to those. {by_dns}")]
    return []


def _is_dns(endpoint: str) -> bool:
    return endpoint.endswith(".gke.goog")


async def _login_like(provider: pulumi.ProviderResource | None) -> GkeLogin:
    """Chooses application default credentials, unless the provider has an identity of its own."""
    if isinstance(provider, gcp.Provider):
        given = [await content_of(getattr(provider, it)) for it in _OWN_IDENTITY_SETTINGS]
    else:
        given = [pulumi.runtime.get_config(f"gcp:{key}") for key in _OWN_IDENTITY_KEYS]
    has_own = any(given) or any(map(os.environ.get, _OWN_IDENTITY_VARIABLES))
    return "gcloud" if has_own else "application-default"


def _kubeconfig_for(cluster: gcp.container.GetClusterResult, login: GkeLogin) -> str:
    # Under a user's mocks, any field may be missing.
    endpoint, auths = cluster.endpoint or "cluster.invalid", cluster.master_auths
    # The DNS endpoint has a publicly signed certificate, which the cluster's own authority rejects.
    authority = auths[0].cluster_ca_certificate if auths and not _is_dns(endpoint) else None
    flags = ["--use_application_default_credentials"] if login == "application-default" else []
    command = ["gke-gcloud-auth-plugin", *flags]
    return exec_kubeconfig(f"https://{endpoint}", authority, command)
