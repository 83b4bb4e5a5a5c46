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

# The application that stands for AKS's API server in Entra ID. It is the same in every tenant.
_AKS_SERVER_ID = "6dae42f8-4368-4678-94ff-3960e28e3630"
_SERVICE_PRINCIPAL_VARIABLES = ("ARM_CLIENT_SECRET", "ARM_CLIENT_CERTIFICATE_PATH")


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


def _login_like_the_providers() -> AksLogin:
    def is_on(variable: str) -> bool:
        return os.environ.get(variable, "").lower() in ("true", "1")

    if any(map(os.environ.get, _SERVICE_PRINCIPAL_VARIABLES)):
        return "spn"
    if is_on("ARM_USE_AKS_WORKLOAD_IDENTITY"):
        return "workloadidentity"
    return "msi" if is_on("ARM_USE_MSI") else "azurecli"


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
    command += ["--use-azurerm-env-vars"] if login in ("spn", "msi") else []
    server = active_cluster(given, None)
    return exec_kubeconfig(server["server"], server.get("certificate-authority-data"), command)
