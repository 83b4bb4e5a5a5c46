"""The arguments of TalosGpuPatches, and the machine that they describe."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal, Required, cast

import pulumi
from pydantic import PlainValidator
from typing_extensions import TypedDict

from gpufleet.arguments.pools import Pool, PoolComponentSettings, described_pool
from gpufleet.arguments.types import GpuModel, Identifier
from gpufleet.arguments.validation import BadValue, Shape, default, strict_keys
from gpufleet.core import kinds
from gpufleet.core.catalog.gpus import GPUS_PER_NVSWITCH_BOARD
from gpufleet.core.catalog.support import has_branch_ended
from gpufleet.core.catalog.talos import nearest_talos_line
from gpufleet.core.findings import Finding, Problems
from gpufleet.core.pools.pool import Workload
from gpufleet.core.rules.base import error_rule
from gpufleet.core.rules.support import branch_has_ended, driver_out_of_support
from gpufleet.core.text import listed
from gpufleet.core.versions import line_of
from gpufleet.talos import pci
from gpufleet.talos.configuration import SPLIT_KINDS, Configuration, Layout
from gpufleet.talos.machine import NVIDIA_EXTENSION, Machine, driver_extensions, read_version
from gpufleet.talos.schematic import Schematic, is_plain

FABRIC_MANAGER_UNSTATED = error_rule("fabric-manager-unstated", on=[kinds.TALOS])(
    "A Talos pool's GPU is sold both with and without NVSwitch. With it, CUDA starts only once the "
    "fabric manager runs, and the pool does not say whether its image should have that.",
    "Set `fabric_manager` to true for a board with NVSwitch, such as an HGX with 8 GPUs. Otherwise "
    "set it to false, which leaves the image as it is.",
)

BASE_FORMAT_UNSTATED = error_rule("base-format-unstated", on=[kinds.TALOS])(
    "A Talos pool whose patches you apply yourself moves to Talos 1.14, where they take another "
    "form by default. An upgrade keeps a node's configuration in the older form, and Talos refuses "
    "a configuration that mixes the two.",
    "Set `base_format` to `v1alpha1`. If you have generated the configuration anew with Talos "
    "1.14, set it to `multi-document`.",
)


class TalosClient(TypedDict):
    ca_certificate: Identifier
    """The Talos API's authority, in base64."""
    client_certificate: Identifier
    """The client's certificate, in base64."""
    client_key: Identifier
    """The client's key, in base64."""


CLIENT_FIELDS = tuple(TalosClient.__annotations__)


def _client_configuration(value: Any) -> Any:
    if isinstance(value, Mapping):
        is_complete = all(value.get(field) is not None for field in CLIENT_FIELDS)
    else:
        is_complete = isinstance(value, pulumi.Output) or hasattr(value, CLIENT_FIELDS[0])
    if not is_complete:
        fix = f"Give {', '.join(CLIENT_FIELDS)}, or the client_configuration of your Talos Secrets."
        raise BadValue("It is not a Talos client configuration.", fix)
    return value


@strict_keys
class TalosNode(TypedDict, total=False):
    address: Required[Identifier]
    """The node's address for the Talos API."""
    base_configuration: Required[Identifier]
    """Its whole machine configuration, without these patches. Kept secret."""
    name: Annotated[str | None, default(None)]
    """Names its resource. Default: the address, which must then be a plain string."""


class TalosPoolSettings(PoolComponentSettings, total=False):
    mode: Annotated[
        Literal["container", "passthrough", "vm-passthrough", "vgpu", "vm-vgpu"],
        default("container"),
    ]
    """`container`; `passthrough`, to give whole GPUs to VMs; or `vgpu`, which needs a waiver."""
    gpu: Annotated[GpuModel | None, default(None)]
    """The GPU model. Container mode needs it, unless `pci_devices` or `pci_ids` tell it."""
    pci_devices: Annotated[str | None, default(None)]
    """The output of `talosctl get pcidevices`: table, YAML or JSON."""
    pci_addresses: Annotated[Sequence[str], default([])]
    """The addresses of all the node's GPUs, such as `0000:01:00.0`, and of their USB functions.
    Default: from `pci_devices`."""
    pci_ids: Annotated[Sequence[str], default([])]
    """The cards' PCI IDs, such as `10de:2330`. Default: from `pci_devices` or `gpu`."""
    vgpu_profile: Annotated[str | None, default(None)]
    """In `vgpu` mode, a profile such as `A10-12Q`, or the device's whole name."""
    vgpu_manager_image: Annotated[str | None, default(None)]
    """In `vgpu` mode, your vGPU manager image, with no OS in its tag."""
    kernel_modules: Annotated[Literal["open", "proprietary"] | None, default(None)]
    """`open` or `proprietary`. Default: open, unless the GPU is older than Turing."""
    driver_branch: Annotated[Literal["lts", "production"] | None, default(None)]
    """The extensions' branch, `lts` or `production`. Default: `lts`."""
    fabric_manager: Annotated[bool | None, default(None)]
    """Add the fabric manager, which boards with NVSwitch need. Required if the GPU may be on such
    a board, as an H100 may."""
    extra_extensions: Annotated[Sequence[str] | None, default(None)]
    """Other [extensions](talos.md#extensions), such as `siderolabs/iscsi-tools`. The new image has
    only those listed. Required if one of `nodes` may have others now. Give `[]` to keep none."""
    extra_kernel_args: Annotated[Sequence[str], default([])]
    """Other kernel arguments. The new image has only those listed."""
    image_platform: Annotated[str, default("metal", pattern=r"^[a-z0-9-]+$")]
    """The Image Factory platform, such as `nocloud` or `aws`."""
    secure_boot: Annotated[bool, default(False)]
    """Use the SecureBoot installer."""
    factory_host: Annotated[str, default("factory.talos.dev", pattern=r"^[\w.-]+(:\d+)?$")]
    """Your own Image Factory, for an air-gapped site. Point the Talos provider at it too."""
    base_format: Annotated[Literal["v1alpha1", "multi-document"] | None, default(None)]
    """The [form of configuration](talos.md#two-forms-of-configuration) that `.patches` is for. Each
    of `nodes` is patched in its own form. Default: the form that `talos_version` generates."""
    apply_mode: Annotated[
        Literal["staged_if_needing_reboot", "auto", "no_reboot", "reboot", "staged"] | None,
        default(None),
    ]
    """[How](talos.md#reboots) `nodes` get the configuration. Default: `no_reboot`, which fails if
    a change needs a reboot."""
    endpoint: Annotated[Identifier | None, default(None)]
    """The Talos API endpoint through which `nodes` are reached. Default: each node itself."""


class TalosGpuPatchesArgs(TalosPoolSettings, total=False):
    talos_version: Required[str]
    """The Talos version that the nodes should run, such as `v1.13.7`. The oldest is 1.12."""
    nodes: Annotated[Sequence[TalosNode], default([])]
    """Nodes to apply the patches to. Default: none; pass `.patches` to your own apply."""
    client_configuration: Annotated[
        Any,
        PlainValidator(_client_configuration),
        Shape(TalosClient | pulumi.Output[TalosClient]),
        default(None),
    ]
    """Credentials for `nodes`, as pulumiverse-talos takes them. Kept secret."""


def describe(name: str, args: TalosGpuPatchesArgs, problems: Problems) -> tuple[Pool, Machine]:
    version = read_version(args["talos_version"], problems)
    workload = next(workload for workload in Workload if workload.endswith(args["mode"]))
    gpus = _chosen_gpus(args, problems)
    pool = described_pool(
        name,
        "talos",
        args,
        problems,
        os=f"talos {version}",
        min_size=len(args["nodes"]) or None,
        max_size=len(args["nodes"]) or None,
        gpu_count=len(gpus) or None,
        workload=workload,
        pci_ids=args["pci_ids"] or [gpu.device_id for gpu in gpus if gpu.device_id],
    )
    _check_mode(args, pool, problems)
    _check_nodes(args, problems)
    if version is None or any(it.key == "pci_addresses" for it in problems.findings):
        raise problems.refusal()
    if args["apply_mode"] == "reboot" and not nearest_talos_line(version).has_reboot_mode:
        message = f"Talos {line_of(version)} refuses the mode 'reboot'."
        problems.add("apply_mode", message, "Remove apply_mode, and reboot with talosctl.")
    return pool, Machine(
        pool,
        version,
        _schematic(args, pool, version, problems),
        _rebound(args, gpus) if workload is Workload.PASSTHROUGH else [],
        args["image_platform"],
        args["secure_boot"],
        args["factory_host"],
        _layout(args, version, problems),
    )


def _layout(args: TalosGpuPatchesArgs, version: str, problems: Problems) -> Layout:
    """Returns the layout that `.patches` is for. Each of `nodes` is patched in its own."""
    stated, is_split = args["base_format"], nearest_talos_line(version).has_split_configuration
    if stated == "multi-document" and not is_split:
        message = f"Talos {line_of(version)} does not read that form."
        problems.add("base_format", message, "Remove it, or use Talos 1.14 or newer.")
    bases = (node["base_configuration"] for node in args["nodes"])
    if not stated and (base := next((it for it in bases if isinstance(it, str)), None)):
        return Configuration(base).layout
    if is_split and stated != "v1alpha1":
        return Layout(SPLIT_KINDS, takes_installer=False)
    return Layout()


def unstated_fabric_manager(args: TalosPoolSettings, pool: Pool) -> Iterator[Finding]:
    """Asks for `fabric_manager`, unless the cards' IDs or their number rule NVSwitch out."""
    has_too_few = pool.gpu_count is not None and pool.gpu_count < GPUS_PER_NVSWITCH_BOARD
    if not pool.runs_containers or args["fabric_manager"] is not None or has_too_few:
        return
    if switched := [gpu.name for gpu in pool.gpus if gpu.may_have_nvswitch(pool.pci_ids)]:
        message = f"The {listed(switched)} may be on a board with NVSwitch, where CUDA needs it."
        yield FABRIC_MANAGER_UNSTATED.finding("fabric_manager", message)


def unsupported_driver(args: TalosGpuPatchesArgs, pool: Pool) -> Iterator[Finding]:
    """Warns if the extensions' branch is out of support."""
    branches = nearest_talos_line(args["talos_version"]).driver_branches
    branch = branches[args["driver_branch"] or "lts"]
    if pool.runs_containers and has_branch_ended(branch):
        fit = (it for it in branches.items() if all(gpu.runs_on(it[1]) for gpu in pool.gpus))
        others = [name for name, number in fit if not has_branch_ended(number)]
        fix = f"Set driver_branch to {others[0]!r}." if others else "Use a newer Talos."
        yield driver_out_of_support.finding("driver_branch", branch_has_ended(branch), fix)


def _rebound(args: TalosPoolSettings, gpus: Sequence[pci.PciGpu]) -> list[str]:
    """Returns the addresses for vfio-pci. Listed ones keep their order, so the patches stay."""
    stated = map(pci.read_address, args["pci_addresses"])
    found = [*(gpu.address for gpu in gpus), *(it for gpu in gpus for it in gpu.companions)]
    return [*dict.fromkeys([*stated, *found])]


def _chosen_gpus(args: TalosPoolSettings, problems: Problems) -> list[pci.PciGpu]:
    found: dict[str, pci.PciGpu] = {}
    try:
        if args["pci_devices"] is not None:
            found = {gpu.address: gpu for gpu in pci.read_gpus(args["pci_devices"])}
    except ValueError as error:
        fix = "Give the output of `talosctl -n NODE get pcidevices -o yaml` for this pool's nodes."
        problems.add("pci_devices", str(error), fix)
    addresses = []
    for text in args["pci_addresses"]:
        try:
            addresses.append(pci.read_address(text))
        except ValueError as error:
            problems.add("pci_addresses", str(error), "Write it as '0000:01:00.0', in quotes.")
    chosen = {}
    for address in addresses:
        if address not in found and pci.gpu_beside(address) in addresses:
            continue
        if found and address not in found:
            message = f"pci_devices shows no NVIDIA GPU at {address}."
            problems.add("pci_addresses", message, f"Choose from: {', '.join(found)}.")
        gpu = found.get(address, pci.PciGpu(address, None))
        beside = (it for it in addresses if pci.gpu_beside(it) == address and it not in found)
        chosen[address] = gpu._replace(companions=tuple(sorted({*gpu.companions, *beside})))
    if chosen and (left_out := [address for address in found if address not in chosen]):
        message = f"NVIDIA's validator needs every GPU bound; {', '.join(left_out)} would not be."
        problems.add("pci_addresses", message, "Remove pci_addresses, or list every GPU.")
    return list((chosen or found).values())


def _check_mode(args: TalosPoolSettings, pool: Pool, problems: Problems) -> None:
    if pool.runs_containers:
        useless = {"pci_addresses": args["pci_addresses"]}
        if not pool.gpus and args["kernel_modules"] is None:
            message = "The kernel modules depend on the GPU, and the pool does not name one."
            problems.add("gpu", message, "Set gpu, or choose kernel_modules yourself.")
    else:
        driver_settings = ("kernel_modules", "driver_branch", "fabric_manager")
        useless = {key: cast(Any, args)[key] for key in driver_settings}
        if pool.workload is Workload.VGPU:
            useless["pci_addresses"] = args["pci_addresses"]
        elif not args["pci_addresses"] and args["pci_devices"] is None:
            message = "Passthrough binds GPUs to vfio-pci by address, and none is given."
            problems.add("pci_addresses", message, "Set pci_addresses or pci_devices.")
    for key, value in useless.items():
        if value:
            message = f"It has no effect in {args['mode']} mode."
            problems.add(key, message, "Remove it, or change mode.")


def _check_nodes(args: TalosGpuPatchesArgs, problems: Problems) -> None:
    if args["nodes"] and args["client_configuration"] is None:
        problems.add("client_configuration", "nodes needs credentials.", "Give them.")
    if not args["nodes"] and args["client_configuration"] is not None:
        message = "client_configuration is given, but no node to apply the patches to."
        problems.add("nodes", message, "List the nodes, or remove client_configuration.")
    names = [node["name"] or node["address"] for node in args["nodes"]]
    if not all(isinstance(name, str) for name in names):
        problems.add("nodes", "A node whose address is an Output needs a name.", "Give it one.")
    elif len(set(names)) < len(names):
        problems.add("nodes", "A node is listed twice.", "List each node once.")


def _schematic(args: TalosPoolSettings, pool: Pool, version: str, problems: Problems) -> Schematic:
    extensions = []
    if pool.runs_containers:
        branch = args["driver_branch"] or "lts"
        extensions = driver_extensions(pool, version, args["kernel_modules"], branch, problems)
        if args["fabric_manager"]:
            extensions.append(f"siderolabs/nvidia-fabricmanager-{branch}")
    extra_extensions = args["extra_extensions"] or ()
    for extension in extra_extensions:
        if not re.fullmatch(r"siderolabs/[a-z0-9][a-z0-9._-]*", extension):
            message = f"{extension!r} is not an official extension's name."
            problems.add("extra_extensions", message, "Write it as siderolabs/iscsi-tools.")
        elif NVIDIA_EXTENSION.search(extension):
            message = f"{extension} would clash with the NVIDIA setup that mode chooses."
            problems.add("extra_extensions", message, "Use kernel_modules or fabric_manager.")
    for argument in args["extra_kernel_args"]:
        if not is_plain(argument):
            message = f"gpufleet cannot compute a schematic's ID with the argument {argument!r}."
            problems.add("extra_kernel_args", message, "Give one argument per entry, unquoted.")
    iommu = [] if pool.runs_containers else ["iommu=pt"]
    return Schematic(
        tuple(dict.fromkeys([*iommu, *args["extra_kernel_args"]])),
        tuple(sorted({*extensions, *extra_extensions})),
    )
