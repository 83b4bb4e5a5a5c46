"""The image and machine patches that make Talos nodes a GPU pool."""

from collections.abc import Iterator
from functools import partial
from typing import Any, Unpack

import pulumi

from gpufleet.base.component import PoolComponent
from gpufleet.core.catalog.cards import CARDS
from gpufleet.core.deployed.state import Deployed
from gpufleet.core.findings import invalid
from gpufleet.core.plan.impact import Watched, node_settings, watched_labels, watched_lasting_taints
from gpufleet.core.rules.versions import unknown_talos_version, why_talos_is_unknown
from gpufleet.core.text import listed
from gpufleet.core.values import Opaque, texts_in
from gpufleet.engine.checks import Results, Stage, note, resolved
from gpufleet.engine.errors import refusal, refusals_name_the, require_extra
from gpufleet.engine.run import Case, Run
from gpufleet.talos import extensions, kubelet, merging
from gpufleet.talos.applies import APPLY, DEFAULT_MODE, MODES_THAT_CAN_REBOOT, Apply, client_fields
from gpufleet.talos.configuration import NODE_LABELS, Configuration
from gpufleet.talos.machine import Machine
from gpufleet.talos.notes import note_what_is_left
from gpufleet.talos.running import live_nodes, node_at, version_on
from gpufleet.talos.settings import (
    BASE_FORMAT_UNSTATED,
    CLIENT_FIELDS,
    TalosGpuPatchesArgs,
    TalosNode,
    describe,
    unstated_fabric_manager,
    unsupported_driver,
)

_TOKEN = "gpufleet:index:TalosGpuPatches"


@pulumi.type_token(_TOKEN)
class TalosGpuPatches(PoolComponent):
    """Works out a Talos GPU pool's image and patches, and applies them if it is given nodes."""

    schematic: str
    """The Image Factory schematic, as YAML."""
    schematic_id: str
    """The schematic's ID in the Image Factory."""
    installer_image: str
    """The installer image for that schematic and Talos version."""
    patches: list[str]
    """Machine patches. Apply them to an unpatched configuration: Talos appends to lists."""
    upgrade_command: pulumi.Output[str]
    """Moves the nodes to the new image. Applying the patches does not."""
    notes: list[str]
    """What is left for you to do."""
    applies: list[pulumi.CustomResource]
    """One ConfigurationApply for each node."""

    @refusals_name_the("pool")
    def __init__(
        self,
        name: str,
        opts: pulumi.ResourceOptions | None = None,
        **args: Unpack[TalosGpuPatchesArgs],
    ) -> None:
        self._args = args = self._validated(_TOKEN, name, TalosGpuPatchesArgs, args)
        pool, machine = describe(name, args, self._problems)
        self._machine = machine
        self._claim_nodes()
        self._problems.refuse_if_any()
        if args["nodes"]:
            require_extra("pulumiverse_talos", "talos", "TalosGpuPatches with nodes")
        super().__init__(_TOKEN, pool, opts, waive=args["waive"])
        self._gate.report(unstated_fabric_manager(args, pool))
        self._gate.report(unsupported_driver(args, pool))
        if reason := why_talos_is_unknown(pool):
            self._gate.report([unknown_talos_version.finding("talos_version", reason)])
        self._gate.add(self._check_base_format)

        self.schematic = machine.schematic.yaml
        self.schematic_id = machine.schematic.id
        self.node_image = self.installer_image = machine.installer_image
        self.patches = machine.patches
        targets = pulumi.Output.all([node["address"] for node in args["nodes"]], args["endpoint"])
        self.upgrade_command = targets.apply(lambda known: machine.upgrade_command(*known))
        self.applies = self._apply() if args["nodes"] else []
        self._watch(self._watched() if args["nodes"] else (), _recovered)
        self.notes = ["a running node gets the new image only when you run upgrade_command."]
        self.notes += self._notes_on_commands() + (advice := self._advice())
        left = partial(note_what_is_left, args=args, machine=machine, advice=advice)
        self._gate.add(left, stage=Stage.END)
        self._case.run.files[f"talos/{name}/schematic.yaml"] = self.schematic
        self._case.run.files[f"talos/{name}/patch.yaml"] = "---\n".join(self.patches)
        self._export("schematic", "schematic_id", "installer_image", "patches", "upgrade_command")

    def _watched(self) -> Iterator[Watched]:
        """Yields what disturbs the nodes. New taints and a new image do not reach a running one."""
        yield from watched_labels(self.pool.node_labels)
        yield watched_lasting_taints(self.pool.taints, self.pool.upcoming_taints)

    async def _patches_to_apply(self, machine: Machine) -> list[str]:
        """Returns the patches to apply. It never reboots a node only to rebind a USB function."""
        has_unlisted = len(machine.pci_addresses) > len(self._args["pci_addresses"])
        if has_unlisted and self._args["apply_mode"] in MODES_THAT_CAN_REBOOT:
            former, old = machine.without_companions.patches, (await self._case.ready()).old
            applies = [it for it in old.children if it.type == APPLY] if old else []
            if any(it.outputs.get("configPatches") == former for it in applies):
                return former
        return machine.patches

    async def _as_sent(self, text: object) -> tuple[object, list[str]]:
        """Returns the configuration and the patches that the provider gets for a node's base."""
        machine, base = self._machine, Configuration(text)
        if not (machine.line.has_split_configuration and base.machine):
            return text, await self._patches_to_apply(machine)
        patches = await self._patches_to_apply(machine.for_base(base))
        if merging.provider_can_read(base):
            return text, patches
        return merging.patched(str(text), patches), []

    async def _deployed_apply(self, node: TalosNode) -> Apply | None:
        return Apply.shown_by((await self._case.ready()).deployed(APPLY, _name_of(node)))

    async def _wanted_apply(self, node: TalosNode) -> Apply:
        args, client = self._args, self._args["client_configuration"]
        inputs = [
            node["address"],
            node["address"] if args["endpoint"] is None else args["endpoint"],
            client if isinstance(client, pulumi.Output) else client_fields(client),
            node["base_configuration"],
            args["apply_mode"],
        ]
        address, endpoint, client, base, mode = await self._case.comparable(inputs)
        wanted = Apply(address, endpoint, client_fields(client), *await self._as_sent(base), mode)
        if wanted.apply_mode:
            return wanted
        return wanted.with_default_mode(await self._deployed_apply(node))

    async def _default_mode(self, node: TalosNode) -> str:
        is_deployed = await self._deployed_apply(node) is not None
        return (await self._wanted_apply(node)).apply_mode if is_deployed else DEFAULT_MODE

    async def _check_base_format(self, case: Case) -> Results:
        """Stops a change of the default from changing the form of patches that the user applies."""
        if not case.old or self._args["nodes"] or self._args["base_format"]:
            return
        before = _patches_of(case.old)
        if self._machine.layout.split_kinds and before.machine:
            message = "The deployed patches are in the form v1alpha1, and would leave that form."
            yield BASE_FORMAT_UNSTATED.finding("base_format", message)

    async def _check_reboots(self, case: Case) -> Results:
        if case.old is None:
            return
        if await self._patches_to_apply(self._machine) != self.patches:
            text = (
                f"Pool {self.pool.name!r}: its cards' USB functions are not rebound yet, because "
                "that could reboot the nodes. To rebind them without a reboot, remove apply_mode."
            )
            yield note(case, text)
        has_same_patches = case.old.outputs.get("patches") == self.patches
        for node in self._args["nodes"]:
            wanted, deployed = await self._wanted_apply(node), await self._deployed_apply(node)
            sent = deployed and deployed.patches
            if has_same_patches and isinstance(sent, list) and {*wanted.patches} <= {*sent}:
                wanted = wanted._replace(patches=sent)  # A transform has added the others.
            yield wanted.reboots(self.pool.name, deployed)

    async def _check_nodes(self, case: Case) -> Results:
        schematic, running = self._machine.schematic, await live_nodes(case)
        for node in self._args["nodes"]:
            address, text = await resolved([node["address"], node["base_configuration"]])
            name, live, base = _name_of(node), node_at(address, running), Configuration(text)
            flaw = self._machine.flaw_in_base(base, version_on(live))
            if flaw and not isinstance(text, Opaque):
                message = f"The base_configuration of {name} {flaw[0]}."
                yield invalid("nodes", message, flaw[1])
            if self._args["extra_extensions"] is None:
                yield extensions.losses(name, base, live, schematic)
            if live:
                is_applied = await self._wanted_apply(node) != await self._deployed_apply(node)
                yield kubelet.downgrades(name, base, live, is_applied=is_applied)

    def _claim_nodes(self) -> None:
        """Refuses a node that is in two pools, since each would replace its whole configuration."""
        client, problems = self._args["client_configuration"], self._problems
        cluster = client.get(CLIENT_FIELDS[0]) if isinstance(client, dict) else id(client)
        for address in dict.fromkeys(node["address"] for node in self._args["nodes"]):
            place = (cluster, address)
            if holder := Run.current().claim("a Talos node", [place], problems.subject):
                message = f"{holder} already patches one of them."
                problems.add("nodes", message, "Put each node in one pool.")

    def _apply(self) -> list[pulumi.CustomResource]:
        import pulumiverse_talos as talos  # noqa: PLC0415  (an extra that only this path needs)

        args = self._args
        registered = talos.imagefactory.Schematic(
            f"{self.pool.name}-schematic", schematic=self.schematic, opts=self._child()
        )
        credentials: Any = pulumi.Output.secret(args["client_configuration"]).apply(
            self._as_client_fields
        )
        self._gate.add(self._check_reboots, self._check_nodes)
        # The way to the cluster may become known only after the nodes are patched.
        self._gate.add(self._check_nodes, stage=Stage.END)
        return [
            talos.machine.ConfigurationApply(
                f"{self.pool.name}-{_name_of(node)}",
                node=node["address"],
                endpoint=args["endpoint"],
                client_configuration=credentials,
                machine_configuration_input=self._configuration_input(node),
                # The image is named by the ID computed here, so this waits for the factory's word.
                config_patches=registered.id.apply(partial(self._patches_if_id_agrees, node)),
                apply_mode=args["apply_mode"] or self._default_mode(node),
                opts=self._child(additional_secret_outputs=["clientConfiguration"]),
            )
            for node in args["nodes"]
        ]

    def _configuration_input(self, node: TalosNode) -> Any:
        async def as_sent(base: object) -> object:
            return (await self._as_sent(base))[0]

        return pulumi.Output.secret(node["base_configuration"]).apply(as_sent)

    async def _patches_if_id_agrees(self, node: TalosNode, factory_id: str) -> Any:
        if factory_id != self.schematic_id:
            message = f"The factory gave it the ID {factory_id}, not {self.schematic_id}."
            fix = "Use the public factory: an Enterprise one adds its owner to the ID."
            raise refusal(self._problems.subject, "schematic", message, fix)
        return (await self._as_sent(await resolved(node["base_configuration"])))[1]

    def _notes_on_commands(self) -> list[str]:
        """These are for `notes`. A run prints each with its command, and only when it applies."""
        notes = []
        if not self._args["nodes"]:
            notes.append(f"POST the schematic to https://{self._args['factory_host']}/schematics.")
        if self.pool.taints:
            notes.append("taints do not reach nodes that are already registered.")
        return notes

    def _advice(self) -> list[str]:
        notes = []
        if not self._args["nodes"]:
            notes.append("it lists no `nodes`, so apply its `patches` yourself.")
            if not self._machine.layout.takes_installer:
                notes.append(
                    "the patches are for a configuration that Talos 1.14 or newer generated, and "
                    "cannot set its install image. Put installer_image in its installer.image "
                    "yourself. If an older talosctl or pulumiverse-talos 0.8 generated yours, set "
                    "base_format to v1alpha1."
                )
        if not self.pool.runs_containers:
            notes.append("VMs need the IOMMU and virtualisation turned on in the firmware.")
            if self._may_miss_usb_function():
                notes.append(
                    "many Turing cards have a USB function, at the GPU's address with .2 in place "
                    "of .0. If yours has, add it to pci_addresses, or no VM can start with it."
                )
        return notes

    def _may_miss_usb_function(self) -> bool:
        machine = self._machine
        is_described = self._args["pci_devices"] or machine != machine.without_companions
        cards = (gpu for gpu in self.pool.gpus if gpu.name in CARDS)
        return not is_described and any(card.architecture == "turing" for card in cards)

    def _as_client_fields(self, configuration: Any) -> dict[str, Any]:
        fields: dict[str, Any] = client_fields(configuration)
        if not all(value is not None for value in fields.values()):
            message = "It is not a Talos client configuration."
            fix = f"Give {listed(CLIENT_FIELDS)}."
            raise refusal(self._problems.subject, "client_configuration", message, fix)
        return fields


def _patches_of(pool: Deployed) -> Configuration:
    return Configuration("---\n".join(texts_in(pool.outputs.get("patches"))))


def _recovered(pool: Deployed) -> dict[str, Any]:
    if not isinstance(pool.outputs.get("patches"), list):
        return {}
    return node_settings(_patches_of(pool).get(NODE_LABELS) or {}, ())


def _name_of(node: TalosNode) -> str:
    return node["name"] or str(node["address"])
