"""Kubeconfig documents."""

import json
from collections.abc import Mapping, Sequence

from gpufleet.core import yaml_text
from gpufleet.core.values import env_list


def is_contents(kubeconfig: str) -> bool:
    """Whether the text is a kubeconfig itself, and not the path of one."""
    return "\n" in kubeconfig or kubeconfig.lstrip().startswith("{")


def server_in(kubeconfig: str) -> str:
    return str(yaml_text.load_all(kubeconfig)[0]["clusters"][0]["cluster"]["server"])


def exec_kubeconfig(
    server: str, authority: str, command: Sequence[str], env: Mapping[str, str] | None = None
) -> str:
    """Holds no credential: `command` fetches a token when one is needed."""
    login = {
        "apiVersion": "client.authentication.k8s.io/v1beta1",
        "command": command[0],
        "args": list(command[1:]),
        "env": env_list(env or {}),
    }
    cluster = {"server": server, "certificate-authority-data": authority}
    return json.dumps(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "cluster", "cluster": cluster}],
            "users": [{"name": "user", "user": {"exec": login}}],
            "contexts": [{"name": "gpufleet", "context": {"cluster": "cluster", "user": "user"}}],
            "current-context": "gpufleet",
        }
    )
