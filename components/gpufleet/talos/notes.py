"""Says what is left to do by hand, with its command, for as long as it is left to do."""

import shlex
from collections.abc import Iterator, Sequence

from gpufleet.base.component import printable_name
from gpufleet.core.kube.commands import ON_CLUSTER
from gpufleet.core.kube.objects import Object, annotations_of, labels_of, name_of
from gpufleet.core.kube.taints import Taint
from gpufleet.core.values import lookup, mappings_in
from gpufleet.engine.checks import Case, Results, note
from gpufleet.talos.machine import Machine
from gpufleet.talos.running import live_nodes, node_at, version_on
from gpufleet.talos.settings import TalosGpuPatchesArgs

_SCHEMATIC = "extensions.talos.dev/schematic"


async def note_what_is_left(
    case: Case, args: TalosGpuPatchesArgs, machine: Machine, advice: Sequence[str]
) -> Results:
    """Judges by the pool's running nodes, or by what has changed if they cannot be seen.

    :param advice: What to say whenever the patches are new.
    """
    pool, live = case.pools[0], await live_nodes(case)
    listed = [node_at(it["address"], live) for it in args["nodes"]]
    labelled = [it for it in live if pool.node_selector.items() <= labels_of(it).items()]
    running = [*filter(None, listed)] if listed else labelled
    is_seen = bool(running) and all(listed)
    before = case.old.outputs if case.old else {}
    texts = [] if before.get("patches") == machine.patches else [*advice]

    behind = [it for it in running if not _runs_image(it, machine)]
    if behind or (not is_seen and before.get("installer_image") != machine.installer_image):
        if not args["nodes"] and before.get("schematic_id") != machine.schematic.id:
            texts.append(_how_to_register(machine, args["factory_host"]))
        if args["nodes"]:
            pairs = zip(args["nodes"], listed, strict=True)
            targets = [given["address"] for given, it in pairs if not it or it in behind]
        else:
            targets = [*map(_address_of, behind)]
        texts.append(_how_to_upgrade(machine, targets, args["endpoint"]))

    taints = [*map(str, pool.taints)]
    untainted = [name_of(it) for it in running if not {*pool.taints} <= {*_taints_on(it)}]
    is_new = taints and not is_seen and lookup(before, "description.taints") != taints
    if untainted or is_new:
        command = shlex.join(["kubectl", "taint", "nodes", *(untainted or ["NODE"]), *taints])
        texts.append(
            "taints do not reach nodes that are already registered. "
            f"For those, run: {command} --overwrite {ON_CLUSTER}"
        )
    yield [note(case, case.addressed(f"Pool {pool.name!r}: {text}")) for text in texts]


def _runs_image(node: Object, machine: Machine) -> bool:
    has_schematic = annotations_of(node).get(_SCHEMATIC) == machine.schematic.id
    return has_schematic and version_on(node) == machine.version


def _taints_on(node: Object) -> Iterator[Taint]:
    return map(Taint.from_object, mappings_in(lookup(node, "spec.taints")))


def _address_of(node: Object) -> str:
    addresses = mappings_in(lookup(node, "status.addresses"))
    internal = (str(it.get("address")) for it in addresses if it.get("type") == "InternalIP")
    return next(internal, name_of(node))


def _how_to_register(machine: Machine, host: str) -> str:
    post = shlex.join(["curl", "--data-binary", "@-", f"https://{host}/schematics"])
    start = "the factory serves no image until it has the schematic."
    if not (schematic := printable_name(machine.schematic.yaml)):
        return f"{start} It holds a secret, so pipe the pool's `schematic` into: {post}"
    return f"{start} Run: printf '%s\\n' {shlex.join(schematic.splitlines())} | {post}"


def _how_to_upgrade(machine: Machine, targets: Sequence[object], endpoint: object) -> str:
    """An address that is a secret or an Output is left for the user to fill in."""
    known = [*filter(None, map(printable_name, targets))]
    nodes = known if len(known) == len(targets) else []
    via = None if endpoint is None else printable_name(endpoint) or "ENDPOINT"
    how = "run" if nodes else "set NODE to each node's address and run"
    return (
        "a running node gets the new image only in an upgrade, which reboots it. After this "
        f"update, {how}: {machine.upgrade_command(nodes, via)}"
    )
