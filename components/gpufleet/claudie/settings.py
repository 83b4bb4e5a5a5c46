"""The arguments of ClaudieGpuCluster."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, Required

from pydantic import Field
from typing_extensions import TypedDict

from gpufleet.arguments.pools import CommonPoolSettings, NodeSettings, OperatorDriverSettings
from gpufleet.arguments.types import DottedName, GpuModel, Identifier, ObjectName, Text
from gpufleet.arguments.validation import default, strict_keys
from gpufleet.base.target import ClusterArgs

_Size = Annotated[int | None, Field(default=None, ge=0, le=255)]


@strict_keys
class SecretReference(TypedDict):
    name: DottedName
    namespace: ObjectName


@strict_keys
class Templates(TypedDict):
    repository: Annotated[str, Field(pattern=r"^https://\S+$")]
    tag: Text
    path: str


@strict_keys
class ClaudieProvider(TypedDict, total=False):
    type: Required[Literal["aws", "gcp", "exoscale"]]
    """`aws`, `gcp` or `exoscale`."""
    credentials: Annotated[Mapping[str, Identifier] | None, default(None)]
    """Kept secret. AWS: `accesskey`, `secretkey`. GCP: `credentials`, `gcpproject`. Exoscale:
    `apikey`, `apisecret`."""
    secret: Annotated[SecretReference | None, default(None)]
    """The `name` and `namespace` of an existing Secret, in place of `credentials`."""
    templates: Annotated[Templates | None, default(None)]
    """The `repository`, `tag` and `path` of other Terraform templates. Default: Claudie's."""


class ClaudiePool(NodeSettings, total=False):
    provider: Required[str]
    """The name of one of the cluster's `providers`."""
    region: Required[Text]
    """The provider's region."""
    server_type: Required[Text]
    """The instance or machine type."""
    image: Required[Text]
    """An Ubuntu image, as the provider names it."""
    zone: Annotated[str | None, default(None)]
    """The nodes' zone. Default: Claudie chooses."""
    count: _Size
    """A fixed number of nodes."""
    min_size: _Size
    """The autoscaler's minimum. Give it with `max_size`, in place of `count`. Default: 0."""
    max_size: _Size
    """The autoscaler's maximum."""
    spot: Annotated[bool, default(False)]
    """Use spot machines, which Claudie taints `claudie.io/spot`."""
    storage_disk_size: Annotated[int | None, default(None, ge=0)]
    """The storage disk in GB: 0, or 50 and up. Default: Claudie's."""


class ClaudieGpuPool(ClaudiePool, CommonPoolSettings, OperatorDriverSettings, total=False):
    gpu_type: Annotated[str | None, default(None)]
    """The accelerator on GCP, such as `nvidia-tesla-t4`. Required on N1."""
    gpu_count: Annotated[int | None, default(None, ge=1)]
    """GPUs on each node. Default: the server type's own; an autoscaled Exoscale pool needs it. On
    Exoscale, give it to any new pool that may later switch from `count` to `max_size`."""
    gpu: Annotated[GpuModel | None, default(None)]
    """The GPU of a server type that gpufleet does not know."""


@strict_keys
class ClaudieSettings(TypedDict, total=False):
    claudie_version: Required[str]
    """The version of Claudie in the management cluster, such as `v0.16.0`. It must be a 0.15 or
    0.16 version, and chooses the InputManifest's schema."""
    kubernetes_version: Required[str]
    """The new cluster's Kubernetes version, such as `v1.34.0`."""
    providers: Required[Annotated[Mapping[str, ClaudieProvider], Field(min_length=1)]]
    """Cloud accounts, by name."""
    control_pools: Required[Annotated[Mapping[str, ClaudiePool], Field(min_length=1)]]
    """Control-plane pools, by name."""
    cpu_pools: Annotated[Mapping[str, ClaudiePool], default({})]
    """Worker pools without GPUs, by name."""
    network: Annotated[str, default("172.16.2.0/24")]
    """The nodes' private IPv4 range. It cannot change later."""
    namespace: Annotated[ObjectName, default("default")]
    """An existing namespace for the InputManifest and the credentials."""
    claudie_namespace: Annotated[ObjectName, default("claudie")]
    """The namespace in which Claudie runs, and puts the new cluster's kubeconfig."""
    wait_minutes: Annotated[float, default(60, gt=0)]
    """How long to wait for that kubeconfig."""
    waive: Annotated[Sequence[str], default([])]
    """Names of rules to skip."""


class ClaudieGpuClusterArgs(ClaudieSettings, ClusterArgs, total=False):
    pools: Required[Annotated[Mapping[str, ClaudieGpuPool], Field(min_length=1)]]
    """GPU pools, by name."""
    kubeconfig: Annotated[Identifier | None, default(None)]
    """The management cluster's kubeconfig, as a path or as contents. Give it, or `context`."""
