"""Looks up an AKS cluster, and the kubeconfig that reaches it."""

import os
from collections.abc import Hashable
from functools import partial

import pulumi
import pulumi_azure as azure

from gpufleet.aks.settings import AksGpuNodePoolArgs, AksLogin
from gpufleet.base.lookups import cluster_look_up
from gpufleet.cluster.kubeconfig import active_cluster, entries_in, exec_kubeconfig
from gpufleet.core.values import lookup
from gpufleet.engine.errors import refusal
from gpufleet.engine.run import Case
from gpufleet.safeguards.api_server import Obstacle

# The application that stands for AKS's API server in Entra ID. It is the same in every tenant.
_AKS_SERVER_ID = "6dae42f8-4368-4678-94ff-3960e28e3630"
_PROVIDERS_VARIABLES = "--use-azurerm-env-vars"
_SERVICE_PRINCIPAL_VARIABLES = ("ARM_CLIENT_SECRET", "ARM_CLIENT_CERTIFICATE_PATH")
_IDENTITY_VARIABLES = ("ARM_CLIENT_ID", "ARM_TENANT_ID")
_GITHUB_VARIABLES = ("ACTIONS_ID_TOKEN_REQUEST_URL", "ACTIONS_ID_TOKEN_REQUEST_TOKEN")


def look_up(
    subject: str, args: AksGpuNodePoolArgs, case: Case, identity: Hashable
) -> tuple[pulumi.Output[azure.containerservice.GetKubernetesClusterResult], pulumi.Output[str]]:
    name = args["cluster_name"]
    cluster = cluster_look_up(
        case,
        ("aks", identity),
        name,
        lambda opts: azure.containerservice.get_kubernetes_cluster_output(
            name=name, resource_group_name=args["resource_group"], opts=opts
        ),
    )
    login = args["login"] or _login_like_the_providers()
    # Unlike those of EKS and GKE, this kubeconfig can hold a credential.
    return cluster, pulumi.Output.secret(cluster.apply(partial(_kubeconfig_for, subject, login)))


def obstacles(
    args: AksGpuNodePoolArgs, cluster: azure.containerservice.GetKubernetesClusterResult
) -> list[Obstacle]:
    """Returns what may keep this machine from using the cluster's kubeconfig."""
    found = []
    if cluster.private_cluster_enabled:
        message = "The cluster is private, so its API server has no public address."
        fix = (
            "Run Pulumi in the cluster's virtual network, or in one that is peered with it and "
            "resolves its private DNS zone. Or give the release a kubeconfig that uses a tunnel."
        )
        found.append(Obstacle(message, fix))
    elif cluster.api_server_authorized_ip_ranges:
        message = "The cluster's API server admits only its authorized IP ranges."
        found.append(Obstacle(message, "Add this machine's public address to those ranges."))
    if _is_on("ARM_USE_OIDC") and (args["login"] or _login_like_the_providers()) == "azurecli":
        message = "kubelogin cannot share the provider's OIDC token, and uses the Azure CLI."
        fix = (
            "Run `az login` first, or set ARM_CLIENT_ID, ARM_TENANT_ID and "
            "ARM_OIDC_TOKEN_FILE_PATH."
        )
        found.append(Obstacle(message, fix))
    return found


def _is_on(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in ("true", "1")


def _oidc_flags() -> list[str]:
    """Returns the flags that give kubelogin the provider's OIDC identity, if it can have that."""
    if not (_is_on("ARM_USE_OIDC") and all(map(os.environ.get, _IDENTITY_VARIABLES))):
        return []
    if all(map(os.environ.get, _GITHUB_VARIABLES)):
        return [_PROVIDERS_VARIABLES]  # kubelogin asks GitHub Actions for a token itself.
    file = os.environ.get("ARM_OIDC_TOKEN_FILE_PATH")
    return [_PROVIDERS_VARIABLES, f"--federated-token-file={file}"] if file else []


def _login_like_the_providers() -> AksLogin:
    if any(map(os.environ.get, _SERVICE_PRINCIPAL_VARIABLES)):
        return "spn"
    if _is_on("ARM_USE_AKS_WORKLOAD_IDENTITY") or _oidc_flags():
        return "workloadidentity"
    return "msi" if _is_on("ARM_USE_MSI") else "azurecli"


def _kubeconfig_for(
    subject: str, login: AksLogin, cluster: azure.containerservice.GetKubernetesClusterResult
) -> str:
    if cluster.id is None:  # A user's mocks have not answered the look-up.
        return exec_kubeconfig("https://cluster.invalid", None, ["kubelogin", "get-token"])
    given = cluster.kube_config_raw or ""
    users = entries_in(given, "users").values() if given else ()
    uses_entra = any(lookup(it, "user.exec") or lookup(it, "user.auth-provider") for it in users)
    if not users:
        message = f"Azure gave no kubeconfig for {cluster.name}."
        fix = "Give the provider's identity the Azure Kubernetes Service Cluster User Role."
        raise refusal(subject, "cluster_name", message, fix)
    if not uses_entra:
        return given
    if login == "admin":
        if not cluster.kube_admin_config_raw:
            message = f"{cluster.name} has no administrator's kubeconfig for this identity."
            raise refusal(subject, "login", message, "Remove login, or turn local accounts on.")
        return cluster.kube_admin_config_raw
    # Azure's own kubeconfig waits for a person to type a device code.
    command = ["kubelogin", "get-token", f"--login={login}", f"--server-id={_AKS_SERVER_ID}"]
    command += [_PROVIDERS_VARIABLES] if login in ("spn", "msi") else []
    command += _oidc_flags() if login == "workloadidentity" else []
    server = active_cluster(given, None)
    return exec_kubeconfig(server["server"], server.get("certificate-authority-data"), command)
