"""The calls of IBM's Kubernetes Service API that concern one cluster's worker pools."""

import os
import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from gpufleet.cluster.client import IMPORTING
from gpufleet.core.findings import ServiceError
from gpufleet.core.secret_texts import Secrets
from gpufleet.core.values import lookup

with IMPORTING:
    from ibm_cloud_sdk_core import ApiException, BaseService
    from ibm_cloud_sdk_core.authenticators import IAMAuthenticator

_KEY_VARIABLES = ("IBMCLOUD_API_KEY", "IC_API_KEY")
_RETRIES = 6
_RESERVED_PREFIXES = ("ibm-cloud.kubernetes.io/", "kubernetes.io/", "k8s.io/")


class _Unavailable(ServiceError):
    is_transient = True


class _Conflict(ServiceError):
    """The first try of a call may have worked, though its answer was lost."""


def zones_of(pool: Mapping[str, Any]) -> dict[str, str]:
    """Each zone, with its subnet."""

    def subnet(zone: Mapping[str, Any]) -> str:
        subnets = sorted(zone.get("subnets") or [], key=lambda item: not item.get("primary"))
        return str(subnets[0]["id"]) if subnets else ""

    return {zone["id"]: subnet(zone) for zone in pool.get("zones") or []}


def users_labels(pool: Mapping[str, Any]) -> dict[str, str]:
    """The service lists labels of its own among them, which its clients do not send back."""
    return {
        key: value
        for key, value in (pool.get("labels") or {}).items()
        if not key.startswith(_RESERVED_PREFIXES) or "node-local-dns-enabled" in key
    }


def _is_deleted(pool_or_worker: Any) -> bool:
    """The service goes on listing what it has deleted for a while."""
    return bool(lookup(pool_or_worker, "lifecycle.actualState") == "deleted")


def is_going(pool_or_worker: Mapping[str, Any]) -> bool:
    return bool(lookup(pool_or_worker, "lifecycle.desiredState") == "deleted")


class WorkerPools:
    def __init__(self, login: Mapping[str, Any]) -> None:
        from_environment = next(filter(None, map(os.environ.get, _KEY_VARIABLES)), "")
        self._key = (login.get("api_key") or from_environment).strip()
        if not self._key:
            raise ServiceError(f"No IBM Cloud API key: give api_key, or set {_KEY_VARIABLES[0]}.")
        try:
            self._iam = IAMAuthenticator(self._key, url=login["iam_endpoint"].rstrip("/"))
        except ValueError:
            raise ServiceError("The IBM Cloud API key has quotes or braces around it.") from None
        self._service = BaseService(service_url=login["endpoint"], authenticator=self._iam)
        self._service.enable_retries(_RETRIES)
        self._cluster = login["cluster"]
        self._headers = {
            "Accept": "application/json",
            "X-Auth-Resource-Group": login.get("resource_group"),
        }

    def get(self, pool: str) -> Any:
        """The pool with this name or ID, or None if there is none."""
        found = self._get("getWorkerPool", workerpool=pool)
        return None if _is_deleted(found) else found

    def workers(self, pool: str) -> list[Any]:
        found = self._get("getWorkers", pool=pool, showDeleted=False) or []
        return [worker for worker in found if not _is_deleted(worker)]

    def create(self, name: str, **fields: Any) -> str:
        try:
            return str(self._post("vpc/createWorkerPool", name=name, **fields)["workerPoolID"])
        except _Conflict:
            if pool := self.get(name):
                return str(pool["id"])
            raise

    def add_zone(self, pool: str, zone: str, subnet: str) -> None:
        try:
            self._post("vpc/createWorkerPoolZone", workerPoolID=pool, id=zone, subnetID=subnet)
        except _Conflict:
            if zone not in zones_of(self.get(pool) or {}):
                raise

    def remove_zone(self, pool: str, zone: str) -> None:
        self._delete(pool, "zones", zone)

    def replace_labels(self, pool: str, labels: Mapping[str, str]) -> None:
        self._post("setWorkerPoolLabels", workerpool=pool, labels=labels)

    def replace_taints(self, pool: str, taints: Mapping[str, str]) -> None:
        self._post("setWorkerPoolTaints", workerpool=pool, taints=taints)

    def resize(self, pool: str, size: int) -> None:
        self._post("resizeWorkerPool", workerpool=pool, size=size)

    def remove(self, pool: str) -> None:
        self._delete(pool)

    def _get(self, call: str, **query: Any) -> Any:
        return self._send("GET", f"/v2/vpc/{call}", params={"cluster": self._cluster, **query})

    def _post(self, call: str, **fields: Any) -> Any:
        return self._send("POST", f"/v2/{call}", data={"cluster": self._cluster, **fields})

    def _delete(self, *parts: str) -> None:
        path = ("v1", "clusters", self._cluster, "workerpools", *parts)
        self._send("DELETE", "".join(f"/{quote(part, safe='')}" for part in path))

    def _send(self, method: str, path: str, **content: Any) -> Any:
        call = f"{method} {path}"
        try:
            self._log_in()
            request = self._service.prepare_request(method, path, headers=self._headers, **content)
            answer = self._service.send(request).get_result()
        except ApiException as error:
            if error.status_code == 404 and method != "POST":
                return None
            kind = _Conflict if error.status_code == 409 else ServiceError
            raise kind(f"IBM Cloud refused {call}: {self._reason(error)}") from None
        except OSError as error:
            raise _Unavailable(f"IBM Cloud did not serve {call}: {error}") from None
        if method == "GET" and not isinstance(answer, dict | list | None):
            raise ServiceError(f"The answer to {call} is not JSON. Check endpoint.")
        return answer

    def _log_in(self) -> None:
        """The SDK keeps and renews the token, but does not retry this request."""
        for attempt in range(_RETRIES + 1):
            try:
                self._iam.token_manager.get_token()
            except ApiException as error:
                if error.status_code != 429 and error.status_code < 500:
                    message = f"IBM Cloud did not accept the API key: {self._reason(error)}"
                    raise ServiceError(message) from None
                time.sleep(2**attempt / 2)
            else:
                return
            finally:
                self._iam.token_manager.request_time = 0  # Or the next try waits for this one.
        raise _Unavailable("IBM Cloud's login service stays unavailable.")

    def _reason(self, error: ApiException) -> str:
        try:
            described = error.http_response.json()["description"]
        except (AttributeError, KeyError, TypeError, ValueError):
            described = error.message
        return Secrets([self._key]).hidden_in(f"{described} (status {error.status_code})")
