"""Settings that become Kubernetes Secrets: a registry's login, and a vGPU licence."""

import base64
import json
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

import pulumi
from typing_extensions import TypedDict

from gpufleet.arguments.types import DottedName, Identifier
from gpufleet.arguments.validation import default, strict_keys
from gpufleet.core.findings import Problems
from gpufleet.core.kube.images import is_registry
from gpufleet.core.kube.objects import Manifest, manifest
from gpufleet.core.plan.registry import Registry
from gpufleet.core.pools import vgpu

_PULL_SECRET, _LICENSE_SECRET = "gpufleet-registry", "gpufleet-vgpu-license"


def secret(name: str, namespace: str, data: Mapping[str, Any], kind: str = "Opaque") -> Manifest:
    content = pulumi.Output.secret(dict(data))
    return manifest("v1", "Secret", name, namespace, type=kind, stringData=content)


@strict_keys
class RegistryLogin(TypedDict):
    username: Identifier
    password: Identifier


@strict_keys
class RegistrySettings(TypedDict, total=False):
    registry: Annotated[str | None, default(None)]
    """Pulls every image from this host, or host and path. Each image keeps its path."""
    registry_login: Annotated[RegistryLogin | None, default(None)]
    """`username` and `password` for `registry`, from which a pull secret is made. Kept secret."""
    image_pull_secrets: Annotated[Sequence[DottedName], default([])]
    """Pull secrets that someone else puts in the namespace."""


def read_registry(
    args: RegistrySettings, namespace: str, problems: Problems
) -> tuple[Registry, list[Manifest]]:
    host, login = args["registry"] and args["registry"].rstrip("/"), args["registry_login"]
    if host is not None and not is_registry(host):
        message = "It holds a login." if "@" in host else f"{host!r} is not a registry."
        fix = "Write it as mirror.example.com:5000/gpu, with no scheme, and use registry_login."
        problems.add("registry", message, fix)
    if login and not host:
        message = "registry_login needs the registry that it is for."
        problems.add("registry", message, "Set registry.")
    if not (login and host):
        return Registry(host, args["image_pull_secrets"]), []

    def docker_config(credentials: list[str]) -> str:
        auth = base64.b64encode(":".join(credentials).encode()).decode()
        return json.dumps({"auths": {host.partition("/")[0]: {"auth": auth}}})

    config = pulumi.Output.all(login["username"], login["password"]).apply(docker_config)
    kind = "kubernetes.io/dockerconfigjson"
    made = secret(_PULL_SECRET, namespace, {".dockerconfigjson": config}, kind)
    return Registry(host, [_PULL_SECRET, *args["image_pull_secrets"]]), [made]


@strict_keys
class VgpuLicense(TypedDict, total=False):
    kind: Annotated[Literal["nls", "legacy"], default("nls")]
    """`nls`, or `legacy` for the older licence server."""
    client_token: Annotated[Identifier | None, default(None)]
    """The contents of NLS's client configuration token. Kept secret."""
    gridd_conf: Annotated[Identifier | None, default(None)]
    """The contents of gridd.conf, which `legacy` needs. Kept secret. Default: `FeatureType=1`."""
    secret: Annotated[DottedName | None, default(None)]
    """An existing Secret with those files, in place of their contents."""
    config_map: Annotated[DottedName | None, default(None)]
    """An existing ConfigMap with those files, in place of their contents."""


def read_license(
    given: VgpuLicense, namespace: str, problems: Problems
) -> tuple[vgpu.License, list[Manifest]]:
    key, is_nls = "vgpu_license", given["kind"] == "nls"
    token, conf = given["client_token"], given["gridd_conf"]
    has_contents = token is not None or conf is not None
    if [has_contents, bool(given["secret"]), bool(given["config_map"])].count(True) != 1:
        fix = "Give one of: the contents (client_token, gridd_conf), secret, or config_map."
        problems.add(key, "The licence must come from exactly one place.", fix)
    elif has_contents and is_nls and token is None:
        message = "An nls licence needs its token."
        problems.add(f"{key}.client_token", message, "Give it, or set kind to legacy.")
    elif has_contents and not is_nls and token is not None:
        message = "A legacy licence has no token."
        problems.add(f"{key}.client_token", message, "Give gridd_conf alone.")
    if not has_contents:
        return vgpu.License(is_nls, given["secret"], given["config_map"]), []
    files = {vgpu.LICENSE_FILE: "FeatureType=1\n" if conf is None else conf}
    if token is not None:
        files[vgpu.TOKEN_FILE] = token
    return vgpu.License(is_nls, _LICENSE_SECRET), [secret(_LICENSE_SECRET, namespace, files)]
