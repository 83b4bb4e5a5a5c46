"""Returns an API server to what it held when new. No controller may be running meanwhile."""

import time
from contextlib import suppress
from typing import Any

import urllib3

from sandbox.api import Api
from sandbox.tools import SandboxError

Contents = dict[str, dict[str, Any]]
"""By the path of each kind that the server has: its objects, by their own paths."""

_SECONDS = 20
_NAMESPACES = "/api/v1/namespaces"
_CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


def lasting_contents(api: Api) -> Contents:
    """What the server holds, less what the next controller manager will make again."""
    return {
        kind: {
            path: item
            for path, item in objects.items()
            if not kind.endswith(("/serviceaccounts", "/events"))
            and not path.endswith("/configmaps/kube-root-ca.crt")
        }
        for kind, objects in _contents(api).items()
    }


def restore(api: Api, wanted: Contents) -> bool:
    """Deletes what was added. True only once the server is seen to hold exactly what is wanted."""
    deadline = time.monotonic() + _SECONDS
    while time.monotonic() < deadline:
        # A kind can go between the discovery and the list; the next pass retries.
        with suppress(SandboxError, urllib3.exceptions.HTTPError):
            found = _contents(api)
            # Custom kinds are listed last, and a CRD goes quickly only once its objects have gone.
            added = [
                (kind, path)
                for kind in reversed(found)
                for path in found[kind].keys() - wanted.get(kind, {}).keys()
            ]
            if not added and found.keys() <= wanted.keys():
                return _comparable(found) == _comparable(wanted)
            for kind, path in added:
                _delete(api, kind, path, found[kind][path])
        time.sleep(0.1)
    return False


def _contents(api: Api) -> Contents:
    groups = api.get("/apis")["groups"]
    versions = [version["groupVersion"] for group in groups for version in group["versions"]]
    roots = ["/api/v1", *(f"/apis/{version}" for version in versions)]
    return {
        f"{root}/{kind['name']}": {
            _path(root, kind["name"], item["metadata"]): item
            for item in api.items(f"{root}/{kind['name']}")
        }
        for root in roots
        for kind in (api.get(root) or {}).get("resources", [])
        if {"list", "delete"} <= set(kind["verbs"])
    }


def _path(root: str, plural: str, metadata: dict[str, Any]) -> str:
    if namespace := metadata.get("namespace"):
        root = f"{root}/namespaces/{namespace}"
    return f"{root}/{plural}/{metadata['name']}"


def _comparable(contents: Contents) -> Contents:
    return {
        kind: {path: _settings(item) for path, item in objects.items()}
        for kind, objects in contents.items()
    }


def _settings(item: dict[str, Any]) -> dict[str, Any]:
    """The object, less the parts that the control plane itself keeps rewriting."""
    rewritten = {"status"}
    if "aggregationRule" in item:
        rewritten.add("rules")
    if "apiserver.kubernetes.io/identity" in item["metadata"].get("labels", {}):
        rewritten.add("spec")  # This is the lease that the API server renews.
    metadata = item["metadata"] | {"resourceVersion": None, "managedFields": None}
    return {key: item[key] for key in item.keys() - rewritten} | {"metadata": metadata}


def _delete(api: Api, kind: str, path: str, item: dict[str, Any]) -> None:
    # A CRD keeps its finalizer, with which the API server deletes the objects of that kind.
    if item["metadata"].get("finalizers") and kind != _CRDS:
        api.patch(path, {"metadata": {"finalizers": None}})
    api.request("DELETE", f"{path}?gracePeriodSeconds=0&propagationPolicy=Background")
    if kind == _NAMESPACES and (namespace := api.get(path)):
        api.request("PUT", f"{path}/finalize", namespace | {"spec": {"finalizers": []}})
