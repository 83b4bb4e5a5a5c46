"""Writes a node's user data: MIME for AL2023, and TOML for Bottlerocket."""

import hashlib
import json
import tomllib
from collections.abc import Mapping, Sequence
from email import message_from_bytes
from email.message import Message
from email.mime.multipart import MIMEMultipart
from typing import Any, cast

import yaml

from gpufleet.arguments.validation import BadValue
from gpufleet.core import yaml_text
from gpufleet.core.findings import Problems
from gpufleet.core.kube.labels import as_selector
from gpufleet.core.pools.pool import Pool
from gpufleet.core.values import lookup
from gpufleet.eks.cluster import Cluster

_MAX_BYTES = 16 * 1024
_NODE_CONFIG = {"apiVersion": "node.eks.aws/v1alpha1", "kind": "NodeConfig"}
_NODE_CONFIG_TYPE = "application/node.eks.aws"
_TYPE_BY_START = {
    "#!": "text/x-shellscript",
    "#cloud-config": "text/cloud-config",
    "#cloud-boothook": "text/cloud-boothook",
    "#include": "text/x-include-url",
}
_MIME_HEADERS = ("mime-version:", "content-type:")

_AL2023_NVME = {"instance": {"localStorage": {"strategy": "RAID0"}}}
_STORAGE = ["apiclient", "ephemeral-storage"]
# Bottlerocket before 1.46 binds no folder unless it is named.
_FOLDERS = ["/var/lib/containerd", "/var/lib/kubelet", "/var/log/pods"]
_BOTTLEROCKET_NVME = f"""\
[settings.bootstrap-commands.000-gpufleet-nvme]
mode = "always"
essential = true
commands = {json.dumps([[*_STORAGE, "init"], [*_STORAGE, "bind", "--dirs", *_FOLDERS]])}
"""


def check(image: str, extra: str, problems: Problems) -> None:
    try:
        rendered(image, extra)
    except BadValue as error:
        problems.add("user_data", str(error), error.fix)


def cleaned(text: object) -> str:
    """Returns the text in a form in which a script runs, or "" if there is no text.

    A script does not run with a byte order mark, a blank first line or Windows' line ends.
    """
    plain = text.removeprefix("\ufeff").replace("\r\n", "\n") if isinstance(text, str) else ""
    return plain.lstrip("\n").rstrip() + "\n" if plain.strip() else ""


def joining(pool: Pool, cluster: Cluster) -> dict[str, Any]:
    """Returns the NodeConfig that joins a custom AMI to its cluster. EKS writes it for others."""
    flags = [
        f"--node-labels={as_selector(dict(sorted(pool.node_labels.items())))}",
        f"--register-with-taints={','.join(sorted(map(str, pool.taints)))}",
    ]
    details = {
        "name": cluster.name,
        "apiServerEndpoint": cluster.endpoint,
        "certificateAuthority": cluster.authority,
        "cidr": cluster.service_cidr,
    }
    return {"cluster": details, "kubelet": {"flags": flags}}


def rendered(
    image: str, extra: str | None, local_nvme: bool = False, spec: Mapping[str, Any] = {}
) -> str:
    """Returns the whole user data. Its BadValue never quotes `extra`, which may hold a secret.

    :param spec: More of AL2023's NodeConfig.
    """
    if extra is not None and not cleaned(extra):
        raise BadValue("It is empty, or is not text.", "Give the text, or remove user_data.")
    extra = cleaned(extra)
    _check_size(extra)
    if image == "al2023":
        own = {**spec, **(_AL2023_NVME if local_nvme else {})}
        config = [_part(_NODE_CONFIG_TYPE, yaml_text.dump({**_NODE_CONFIG, "spec": own}))]
        # A later NodeConfig overrides an earlier one, so the user's comes last.
        text = _multipart([*(config if own else ()), *(_parts_of(extra) if extra else ())])
    else:
        text = _checked_toml(extra + (_BOTTLEROCKET_NVME if local_nvme else ""))
    _check_size(text)
    return text


def _check_size(text: str) -> None:
    if (size := len(text.encode())) > _MAX_BYTES:
        message = f"The user data has {size:,} bytes, and EC2 takes {_MAX_BYTES:,}."
        raise BadValue(message, "Have a short script download the rest.")


def _checked_toml(text: str) -> str:
    fix = "Give Bottlerocket's settings as TOML tables, such as [settings.kubernetes]."
    try:
        document = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError):
        raise BadValue("It is not valid TOML, which is all that Bottlerocket reads.", fix) from None
    if document.keys() != {"settings"}:
        raise BadValue("Bottlerocket reads only what is under `settings`.", fix)
    return text


def _parts_of(text: str) -> list[Message]:
    if text.lower().startswith(_MIME_HEADERS):
        whole = message_from_bytes(text.encode())
        if any(part.defects for part in whole.walk()):
            fix = "Check that each part starts with the boundary, and that the last one closes it."
            raise BadValue("It starts as a MIME document, but is not a whole one.", fix)
        return [_decoded(part) for part in whole.walk() if not part.is_multipart()]
    for start, kind in _TYPE_BY_START.items():
        if text.startswith(start):
            return [_part(f'{kind}; charset="utf-8"', text)]
    if _is_node_config(text):
        return [_part(_NODE_CONFIG_TYPE, text)]
    raise BadValue(
        "It is none of the forms that AL2023 reads.",
        f"Give the text of a script that starts with #!, a #cloud-config, one NodeConfig of "
        f"{_NODE_CONFIG['apiVersion']}, or a MIME document.",
    )


def _decoded(given: Message) -> Message:
    try:
        text = cast(bytes, given.get_payload(decode=True)).decode()
    except UnicodeDecodeError:
        raise BadValue("One of its parts is not UTF-8 text.", "Give it uncompressed.") from None
    part = _part(given.get("Content-Type", "text/plain"), text)
    for name, value in given.items():
        if name.lower() not in ("content-type", "content-transfer-encoding"):
            part[name] = value
    return part


def _is_node_config(text: str) -> bool:
    try:
        (document,) = yaml_text.load_all(text)
    except (yaml.YAMLError, ValueError):
        return False
    return all(lookup(document, key) == value for key, value in _NODE_CONFIG.items())


def _part(content_type: str, text: str) -> Message:
    """Returns a MIME part. It is not encoded, as Karpenter would drop the header that says so."""
    part = Message()
    part["Content-Type"] = content_type
    part.set_payload(text)
    return part


def _multipart(parts: Sequence[Message]) -> str:
    # The library's own boundary is random, and would roll the nodes at every update.
    digest = hashlib.sha256("".join(part.as_string() for part in parts).encode()).hexdigest()
    return MIMEMultipart(boundary=f"gpufleet-{digest[:16]}", _subparts=parts).as_string()
