"""A small client for a live cluster's API server.

The Kubernetes library is slow to import and many previews never need it, so it is imported late.
"""

import json
import logging
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from functools import partial
from logging.handlers import BufferingHandler
from pathlib import Path
from threading import Lock, Thread
from typing import Any, Self
from urllib.parse import urlencode

import yaml

from gpufleet.cluster.kubeconfig import is_contents
from gpufleet.core import yaml_text
from gpufleet.core.findings import ServiceError
from gpufleet.core.values import lookup

_PAGE_SIZE = 500
_MOST_PAGES = 2000
_CONNECT_SECONDS, _READ_SECONDS, _LOG_SECONDS = 10, 60, 5
_LONGEST_MESSAGE = 2000
IMPORTING = Lock()
"""Dynamic providers run in threads, and two that import an HTTP library at once can deadlock."""

# OpenSSL's words for the faults that only its strict mode refuses.
_STRICT_CHECKS = re.compile(
    "Missing (Authority|Subject) Key Identifier|CA cert does not include key usage extension"
    "|Basic Constraints of CA cert not marked critical"
)
_OLD_AUTHORITY = (
    "Python rejects the certificate of {server}: {flaw}. From version 3.13 Python checks "
    "certificates more strictly than kubectl does, which fails for EKS clusters that were created "
    "on Kubernetes 1.16 or earlier, and for older MicroK8s authorities. Run gpufleet on Python "
    "3.11 or 3.12, or give the cluster a new certificate authority."
)


class Unreadable(ServiceError):
    is_transient = True  # A network fault may pass, so a caller that is waiting tries again.


class Forbidden(Unreadable):
    is_transient = False


class Untrusted(Unreadable):
    is_transient = False


class Rejected(Unreadable):
    """The API server understood the request and refused it."""

    def __init__(self, reason: str, details: Any) -> None:
        super().__init__(reason)
        self.details = details


def _api_client(kubeconfig: str | None, context: str | None) -> Any:
    with IMPORTING:
        from kubernetes import client, config  # noqa: PLC0415

    settings = client.Configuration()
    # The Kubernetes library only logs the error of a failed login command.
    login = BufferingHandler(capacity=sys.maxsize)
    login.setLevel(logging.ERROR)
    logging.root.addHandler(login)
    try:
        if kubeconfig and is_contents(kubeconfig):
            yaml_text.check_limits(kubeconfig)
            config.load_kube_config_from_dict(yaml.safe_load(kubeconfig), context, settings)
        else:
            path = str(Path(kubeconfig).expanduser()) if kubeconfig else None
            config.load_kube_config(path, context, settings, persist_config=False)
    except (config.ConfigException, OSError) as error:
        raise Unreadable(f"The kubeconfig cannot be used: {error}") from None
    except (yaml.YAMLError, TypeError, ValueError, AttributeError, LookupError, RecursionError):
        # The parser's own message would quote the file, which holds credentials.
        raise Unreadable("The kubeconfig cannot be used: it is malformed.") from None
    finally:
        logging.root.removeHandler(login)
    if login.buffer and (reason := login.buffer[-1].getMessage()):
        raise Unreadable(f"The kubeconfig's login command failed: {reason}")
    return client.ApiClient(settings)


class Reader:
    """Reads from a cluster, and has no method that changes anything."""

    def __init__(self, kubeconfig: str | None = None, context: str | None = None) -> None:
        """Logs in. `kubeconfig` is a path or a file's contents, and defaults to the usual one."""
        self._api = _api_client(kubeconfig, context)
        self._settings = self._api.configuration
        self._is_overloaded = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._api.close()

    def get(self, path: str, **query: str | int) -> Any:
        """Returns the object at the path, or None if the server does not have it."""
        from gpufleet.cluster.retries import WHILE_BUSY  # noqa: PLC0415

        # Once waiting has not helped, the next reads do not wait until the server has recovered.
        retries = False if self._is_overloaded else WHILE_BUSY
        address = f"{path}?{urlencode(query, errors='replace')}"
        response = self._send("GET", address, retries=retries)
        has_retry_after = "Retry-After" in response.headers
        self._is_overloaded = WHILE_BUSY.is_retry("GET", response.status, has_retry_after)
        return _decoded(response.status, response.data, self._settings.host)

    def log(self, path: str, container: str, *, previous: bool) -> str | None:
        """Returns the end of a container's log, or None if the server has none."""
        query = {"container": container, "previous": str(previous).lower(), "tailLines": 100}
        address = f"{path}?{urlencode({**query, 'limitBytes': 2**18}, errors='replace')}"
        response = self._send("GET", address, seconds=_LOG_SECONDS)
        if response.status in (400, 404):  # The container has not run, or the pod is gone.
            return None
        if response.status != 200:
            raise Unreadable(f"The API server answered {response.status} for {path}.")
        return str(response.data.decode(errors="replace"))

    def _send(
        self,
        method: str,
        path: str,
        body: Any = None,
        kind: str = "json",
        seconds: int = _READ_SECONDS,
        retries: Any = False,
    ) -> Any:
        from urllib3 import Timeout  # noqa: PLC0415
        from urllib3.exceptions import HTTPError  # noqa: PLC0415

        server = self._settings.host
        headers = {auth["key"]: auth["value"] for auth in self._settings.auth_settings().values()}
        headers |= {"Accept": "application/json", "Content-Type": f"application/{kind}"}
        try:
            return self._api.rest_client.pool_manager.request(
                method,
                server.rstrip("/") + path,
                body=None if body is None else json.dumps(body),
                headers=headers,
                timeout=Timeout(connect=_CONNECT_SECONDS, read=seconds),
                retries=retries,
            )
        except HTTPError as error:
            reason = error.__cause__ or getattr(error, "reason", None) or error
            if flaw := _STRICT_CHECKS.search(str(reason)):
                raise Untrusted(_OLD_AUTHORITY.format(server=server, flaw=flaw[0])) from None
            raise Unreadable(f"The API server at {server} cannot be reached: {reason}") from None

    def items(
        self, path: str, *, required: bool = False, as_sent: bool = False, **query: str | int
    ) -> Iterator[Any]:
        """Yields every item of a list, which it reads a page at a time.

        :param required: Makes it an error if the server does not have this kind of object.
        :param as_sent: Also yields items that have no name, which are otherwise an error.
        """
        server, tokens = self._settings.host, set[str]()
        page = self.get(path, limit=_PAGE_SIZE, **query)
        while page is not None:
            items = page.get("items") or []
            if not _is_list(page, path, required) or not (as_sent or all(map(_is_object, items))):
                raise Unreadable(
                    f"The answer of {server} for {path} is no list of {path.rpartition('/')[2]}, "
                    "so it is not an API server's. Check the address, and any proxy before it."
                )
            token = str(lookup(page, "metadata.continue") or "")
            if token in tokens or len(tokens) >= _MOST_PAGES:
                how = "repeats a page token" if token in tokens else "sends page after page"
                raise Unreadable(f"{server} {how} for {path}, so the list would never end.")
            if not token:
                yield from items
                return
            tokens.add(token)
            query["continue"] = token
            # The server prepares the next page while the caller works on this one.
            coming = _in_background(partial(self.get, path, limit=_PAGE_SIZE, **query))
            yield from items
            page = coming.result()
        if tokens:
            raise Unreadable(f"{server} lost {path} in the middle of the list.")
        if required:
            raise Unreadable(f"{server} has no {path}, so it is not an API server.")


class Writer(Reader):
    """Changes a cluster. A write is never repeated: to an eviction, a 429 is a final answer.

    Each method returns the server's answer, or None if the object does not exist.
    """

    def _request(self, method: str, path: str, body: Any, kind: str = "json") -> Any:
        response = self._send(method, path, body, kind)
        return _decoded(response.status, response.data, self._settings.host)

    def create(self, path: str, manifest: Any) -> Any:
        return self._request("POST", path, manifest)

    def patch(self, path: str, changes: Any) -> Any:
        """Applies a merge patch, in which None removes a key and keys that are left out stay."""
        return self._request("PATCH", path, changes, "merge-patch+json")

    def delete(self, path: str, uid: str | None = None) -> Any:
        """Deletes an object. With `uid`, a newer object of the same name is not deleted."""
        options = {"propagationPolicy": "Background", "preconditions": {"uid": uid} if uid else {}}
        return self._request("DELETE", path, options)


def _in_background(read: Callable[[], Any]) -> Future[Any]:
    """Unlike an executor's thread, this one does not hold up the exit after Ctrl-C."""
    future: Future[Any] = Future()

    def run() -> None:
        try:
            future.set_result(read())
        except Exception as error:
            future.set_exception(error)

    Thread(target=run, daemon=True).start()
    return future


def path_of(item: Mapping[str, Any]) -> str:
    """Returns an object's API path. The guessed plural is right for each kind that we create."""
    version, metadata = item["apiVersion"], item["metadata"]
    plural = re.sub("(?<=s)$", "e", re.sub("(?<![aeiou])y$", "ie", item["kind"].lower())) + "s"
    namespace = f"/namespaces/{metadata['namespace']}" if metadata.get("namespace") else ""
    return (
        f"/{'apis' if '/' in version else 'api'}/{version}{namespace}/{plural}/{metadata['name']}"
    )


def _is_object(item: Any) -> bool:
    return isinstance(lookup(item, "metadata.name"), str)


def _is_list(page: Mapping[str, Any], path: str, is_required: bool) -> bool:
    """Whether the answer is a page of a Kubernetes list, and not some other JSON."""
    # Go writes an empty list as null, and some proxies leave the kind out.
    items, kind = page.get("items"), page.get("kind")
    if not isinstance(items, list | None):
        return False
    # A plain List leaves it to its items to say what they are.
    kinds = {str(kind or ""), *(str(lookup(item, "kind") or "") for item in items or ())}
    stems = (it.removesuffix("List").lower()[:-1] for it in kinds)
    if is_required and not all(map(path.rpartition("/")[2].startswith, stems)):
        return False
    if kind is None:
        return items is not None and (not is_required or bool(items) or "metadata" in page)
    return str(kind).endswith("List")


def _decoded(status: int, body: bytes, server: str) -> Any:
    if status == 404:
        return None
    if status == 401:
        raise Unreadable(f"The API server at {server} rejected the credentials; log in again.")
    try:
        document = json.loads(body)
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict):
        if status == 429:  # The API server says this one in plain text.
            raise Unreadable(f"The API server at {server} answered 429: it has too many requests.")
        is_page = status < 400 and (status >= 300 or body.lstrip().startswith(b"<"))
        guess = " It may be the login page of a proxy." if is_page else ""
        raise Unreadable(f"{server} answered {status}, but not as an API server does.{guess}")
    message = str(document.get("message"))[:_LONGEST_MESSAGE]
    if status == 403:
        raise Forbidden(f"A permission is missing: {message}")
    if status >= 300:
        reason = f"The API server at {server} answered {status}: {message}"
        raise Rejected(reason, document.get("details"))
    return document
