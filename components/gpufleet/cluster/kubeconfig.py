"""Kubeconfig documents."""

import base64
import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from gpufleet.core import yaml_text
from gpufleet.core.kube.commands import ClusterAddress
from gpufleet.core.values import env_list, lookup, mappings_in


def is_contents(kubeconfig: str) -> bool:
    """Whether the text is a kubeconfig itself, and not the path of one."""
    return "\n" in kubeconfig or kubeconfig.lstrip().startswith("{")


def is_encoded(kubeconfig: str) -> bool:
    """Whether the text is a kubeconfig in base64, as a Secret or a CI variable often holds it."""
    try:
        return b"clusters" in base64.b64decode("".join(kubeconfig.split()), validate=True)
    except ValueError:
        return False


def server_in(kubeconfig: str) -> str:
    return str(yaml_text.load_all(kubeconfig)[0]["clusters"][0]["cluster"]["server"])


def entries_in(kubeconfig: str, section: str) -> dict[Any, Any]:
    """The `clusters` or `contexts` of a kubeconfig, by name."""
    return _entries(_documents(kubeconfig), section)


def active_cluster(kubeconfig: str | None, context: str | None) -> Mapping[str, Any]:
    """The server and the authority that a login leads to. Empty if that cannot be told.

    The Kubernetes library can tell too, but a preview would spend a tenth of its time importing it.
    """
    documents = _documents(kubeconfig)
    return _cluster_of(documents, context or _current(documents))


def address_of(kubeconfig: str | None, context: str | None) -> ClusterAddress:
    """What a printed command needs in order to reach the cluster that this login leads to."""
    if not (kubeconfig and is_contents(kubeconfig)):
        path = str(Path(kubeconfig).expanduser().absolute()) if kubeconfig else None
        return ClusterAddress(context or _current(_documents(kubeconfig)), path)
    # A command cannot hold a whole kubeconfig, but the usual one may lead to the same server.
    server, usual = active_cluster(kubeconfig, context).get("server"), _documents(None)
    same = (
        it for it in _entries(usual, "contexts") if _cluster_of(usual, it).get("server") == server
    )
    return ClusterAddress(next(same, None) if server else None)


def _cluster_of(documents: Sequence[Any], context: str | None) -> Mapping[str, Any]:
    chosen = _entries(documents, "contexts").get(context)
    cluster = _entries(documents, "clusters").get(str(lookup(chosen, "context.cluster")))
    found = lookup(cluster, "cluster")
    return found if isinstance(found, Mapping) else {}


def _current(documents: Sequence[Any]) -> str | None:
    return next((str(name) for it in documents if (name := lookup(it, "current-context"))), None)


def _documents(kubeconfig: str | None) -> list[Any]:
    """An unreadable kubeconfig has none: `plan` needs none, and the provider reports the fault."""
    kubeconfig = kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
    documents = []
    for source in [kubeconfig] if is_contents(kubeconfig) else kubeconfig.split(os.pathsep):
        with suppress(OSError, ValueError, RuntimeError, yaml.YAMLError):
            text = source if is_contents(source) else yaml_text.read_text(Path(source).expanduser())
            documents += yaml_text.load_all(text)
    return documents


def _entries(documents: Sequence[Any], section: str) -> dict[Any, Any]:
    """As in kubectl, the first entry of a name wins."""
    entries: dict[Any, Any] = {}
    for document in documents:
        for entry in mappings_in(lookup(document, section)):
            entries.setdefault(str(entry.get("name")), entry)
    return entries


def exec_kubeconfig(
    server: str, authority: str | None, command: Sequence[str], env: Mapping[str, str] | None = None
) -> str:
    """Holds no credential: `command` fetches a token when one is needed.

    :param authority: None trusts the system's authorities.
    """
    login = {
        "apiVersion": "client.authentication.k8s.io/v1beta1",
        "command": command[0],
        "args": list(command[1:]),
        "env": env_list(env or {}),
    }
    cluster = {"server": server} | ({"certificate-authority-data": authority} if authority else {})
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
