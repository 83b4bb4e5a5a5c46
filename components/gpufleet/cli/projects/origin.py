"""Finds out where this copy of gpufleet came from, so that a project can install the same one."""

import base64
import hashlib
import io
import json
import re
import zipfile
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import SplitResult, quote, urlsplit
from urllib.request import url2pathname

from gpufleet.cli.outcome import CannotRun

_PACKAGE = Path(__file__).parents[2]
# pip fills these in from the environment, so they are no credentials themselves.
_LOGIN_VARIABLES = re.compile(r"\$\{\w+\}(:\$\{\w+\})?")


class Origin(NamedTuple):
    requirement: str
    """The line for requirements.txt."""
    files: Mapping[str, bytes] = {}
    """What the project must hold for that line to work."""
    notes: Sequence[str] = ()


def find(extras: Sequence[str]) -> Origin:
    """Never gives a bare name, which a stranger could own on a public index."""
    try:
        installed = metadata.distribution("gpufleet")
    except metadata.PackageNotFoundError:
        reason = "This copy of gpufleet is not installed, so a project cannot require it."
        raise CannotRun(f"{reason} Install it with pip first.") from None
    wanted = f"[{','.join(extras)}]" if extras else ""
    try:
        record = json.loads(installed.read_text("direct_url.json") or "")  # See PEP 610.
        address, subdirectory = urlsplit(record["url"]), record.get("subdirectory") or ""
        url = _pinned(_without_login(address), record)
    except (ValueError, LookupError, TypeError, AttributeError):
        return _copied(installed, wanted, "Nothing records where gpufleet was installed from")
    if address.query:
        return _copied(installed, wanted, "gpufleet came from a URL that may hold a credential")
    if address.scheme == "file" and not _exists(path := url2pathname(address.path)):
        return _copied(installed, wanted, f"gpufleet came from {path}, which is gone")
    if re.search(r"[\s&#]", subdirectory):  # pip and uv take no escapes in this part of a URL.
        reason = f"A requirement cannot name the folder {subdirectory!r} that gpufleet came from"
        return _copied(installed, wanted, reason)
    return Origin(f"gpufleet{wanted} @ {url}")


def _exists(path: str) -> bool:
    try:
        return Path(path).exists()
    except OSError:
        return False


def _without_login(address: SplitResult) -> SplitResult:
    login, _, host = address.netloc.rpartition("@")
    is_ssh_user = address.scheme == "ssh" and ":" not in login
    if is_ssh_user or _LOGIN_VARIABLES.fullmatch(login):
        return address
    return address._replace(netloc=host)


def _pinned(address: SplitResult, record: Mapping[str, Any]) -> str:
    """Returns the URL as pip takes it, with the commit or the checksum that was installed."""
    # A space would end the URL, and brackets or a semicolon would be read as something else.
    path = quote(address.path, safe="/%+@:~=,${}")
    url, options = f"{address.scheme}://{address.netloc}{path}", {}
    if vcs := record.get("vcs_info"):
        # An older pip refuses such a URL unless it has a host.
        host = address.netloc or "localhost"
        url = f"{vcs['vcs']}+{address.scheme}://{host}{path}@{quote(vcs['commit_id'])}"
    checksum = record.get("archive_info", {}).get("hashes", {}).get("sha256")
    if checksum and address.scheme != "file":
        options["sha256"] = checksum
    if subdirectory := record.get("subdirectory"):
        options["subdirectory"] = subdirectory
    fragment = "&".join(f"{key}={value}" for key, value in options.items())
    return f"{url}#{fragment}" if fragment else url


def _copied(installed: metadata.Distribution, extras: str, reason: str) -> Origin:
    stem = f"gpufleet-{installed.version}"
    path = f"vendor/{stem}-py3-none-any.whl"
    note = f"{reason}. The project therefore has a copy of it in vendor/. Commit that too."
    return Origin(f"./{path}{extras}", {path: _wheel(installed, f"{stem}.dist-info")}, [note])


def _wheel(installed: metadata.Distribution, info_folder: str) -> bytes:
    """Packs the installed files into a wheel again."""
    files = {
        path.relative_to(_PACKAGE.parent).as_posix(): path.read_bytes()
        for path in sorted(_PACKAGE.rglob("*"))
        if path.is_file() and path.suffix != ".pyc"
    }
    for name in ("METADATA", "WHEEL", "entry_points.txt"):
        files[f"{info_folder}/{name}"] = (installed.read_text(name) or "").encode()
    record = [f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in files.items()]
    files[f"{info_folder}/RECORD"] = "".join([*record, f"{info_folder}/RECORD,,\n"]).encode()
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as wheel:
        for name, data in files.items():
            wheel.writestr(name, data)
    return packed.getvalue()


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
