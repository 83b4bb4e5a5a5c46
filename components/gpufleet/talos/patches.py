"""The image and machine patches that make Talos nodes a GPU pool."""

from collections.abc import Iterator
from typing import Any, Unpack

import pulumi

from gpufleet.arguments.validation import validated
from gpufleet.base import claims
from gpufleet.base.component import PoolComponent
from gpufleet.base.errors import refusal, refusals_name_the, require_extra
from gpufleet.base.report import note, report
from gpufleet.core import yaml_text
from gpufleet.core.catalog.cards import CARDS
from gpufleet.core.findings import Problems, invalid
from gpufleet.core.kube.commands import ON_CLUSTER
from gpufleet.core.plan.impact import Watched, node_settings, watched_labels, watched_lasting_taints
from gpufleet.core.text import listed
from gpufleet.core.values import Opaque, lookup
from gpufleet.talos import extensions, kubelet
from gpufleet.talos.applies import APPLY, DEFAULT_MODE, MODES_THAT_CAN_REBOOT, Apply, client_fields
from gpufleet.talos.running import live_nodes, node_at
from gpufleet.talos.settings import (
    CLIENT_FIELDS,
    TalosGpuPatchesArgs,
    TalosNode,
    describe,
    take_waivable,
    unstated_fabric_manager,
)
from gpufleet.updates.engine import resolved
from gpufleet.updates.pools import comparable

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
        problems = Problems(f"TalosGpuPatches {name!r}")
        self._subject = problems.subject
        self._args = args = validated(problems.subject, TalosGpuPatchesArgs, args)
        pool, machine = describe(name, args, problems)
        self._machine = machine
        self._claim_nodes(problems)
        waivable = take_waivable(args, pool, problems)
        problems.refuse_if_any()
        if args["nodes"]:
            require_extra("pulumiverse_talos", "talos", "TalosGpuPatches with nodes")
        super().__init__(_TOKEN, pool, opts, waive=args["waive"])
        self._report([*waivable, *unstated_fabric_manager(args, pool)])

        self.schematic = machine.schematic.yaml
        self.schematic_id = machine.schematic.id
        self.node_image = self.installer_image = machine.installer_image
        self.patches = machine.patches
        targets = pulumi.Output.all([node["address"] for node in args["nodes"]], args["endpoint"])
        self.upgrade_command = targets.apply(lambda known: machine.upgrade_command(*known))
        self.applies = self._apply() if args["nodes"] else []
        self._watch(self._watched() if args["nodes"] else (), self._recover)
        self.notes = self._notes()
        for text in self.notes:
            note(f"Pool {name!r}: {text}", self)
        report().files[f"talos/{name}/schematic.yaml"] = self.schematic
        report().files[f"talos/{name}/patch.yaml"] = "---\n".join(self.patches)
        self._export("schematic", "schematic_id", "installer_image", "patches", "upgrade_command")

    def _watched(self) -> Iterator[Watched]:
        """Taints reach only the nodes that register later, and an image only with an upgrade."""
        yield from watched_labels(self.pool.node_labels)
        yield watched_lasting_taints(self.pool.taints, self.pool.upcoming_taints)

    @property
    def _former_patches(self) -> list[str] | None:
        """Those without USB functions, if it rebinds one that only `pci_devices` shows."""
        machine, former = self._machine, self._machine.without_companions
        has_unlisted = len(machine.pci_addresses) > len(self._args["pci_addresses"])
        return former.patches if machine != former and has_unlisted else None

    async def _patches_to_apply(self) -> list[str]:
        """A USB function that an earlier gpufleet did not rebind is no reason for a reboot."""
        guard, former = self._guard, self._former_patches
        if guard.is_active and former and self._args["apply_mode"] in MODES_THAT_CAN_REBOOT:
            old = await guard.deployed
            applies = [it for it in guard.state.children(old) if it.type == APPLY] if old else []
            if any(it.outputs.get("configPatches") == former for it in applies):
                return former
        return self.patches

    async def _deployed_apply(self, node: TalosNode) -> Apply | None:
        guard = self._guard
        old = await guard.deployed if guard.is_active else None
        return Apply.shown_by(guard.state.child(old, APPLY, _name_of(node)))

    async def _wanted_apply(self, node: TalosNode) -> Apply:
        args, client = self._args, self._args["client_configuration"]
        inputs = [
            node["address"],
            node["address"] if args["endpoint"] is None else args["endpoint"],
            client if isinstance(client, pulumi.Output) else client_fields(client),
            node["base_configuration"],
            await self._patches_to_apply(),
            args["apply_mode"],
        ]
        wanted = Apply(*await comparable(self._guard, inputs))
        wanted = wanted._replace(client_configuration=client_fields(wanted.client_configuration))
        if wanted.apply_mode:
            return wanted
        return wanted.with_default_mode(await self._deployed_apply(node))

    async def _default_mode(self, node: TalosNode) -> str:
        is_deployed = await self._deployed_apply(node) is not None
        return (await self._wanted_apply(node)).apply_mode if is_deployed else DEFAULT_MODE

    async def _check_reboots(self) -> None:
        guard = self._guard
        if guard.old is None:
            return
        if await self._patches_to_apply() != self.patches:
            text = (
                f"Pool {self.pool.name!r}: its cards' USB functions are not rebound yet, because "
                "that could reboot the nodes. To rebind them without a reboot, remove apply_mode."
            )
            note(text, self)
        has_same_patches = guard.old.outputs.get("patches") == self.patches
        for node in self._args["nodes"]:
            wanted, deployed = await self._wanted_apply(node), await self._deployed_apply(node)
            sent = deployed and deployed.patches
            if has_same_patches and isinstance(sent, list) and {*wanted.patches} <= {*sent}:
                wanted = wanted._replace(patches=sent)  # A transform has added the others.
            guard.disturbs(wanted.reboots(self.pool.name, deployed))

    async def _check_nodes(self) -> None:
        guard, schematic = self._guard, self._machine.schematic
        running = await live_nodes(guard)
        for node in self._args["nodes"]:
            address, base = await resolved([node["address"], node["base_configuration"]])
            name, live = _name_of(node), node_at(address, running)
            if not isinstance(base, Opaque) and (flaw := self._machine.flaw_in_base(base)):
                message = f"The base_configuration of {name} {flaw[0]}."
                self._report([invalid("nodes", message, flaw[1])])
            if self._args["extra_extensions"] is None:
                self._report(extensions.losses(name, base, live, schematic))
            if live:
                is_applied = await self._wanted_apply(node) != await self._deployed_apply(node)
                self._report(kubelet.downgrades(name, base, live, is_applied=is_applied))

    def _recover(self) -> dict[str, Any]:
        patches = self._guard.old and self._guard.old.outputs.get("patches")
        if not isinstance(patches, list):
            return {}
        documents = (document for patch in patches for document in yaml_text.load_all(patch))
        labels = (lookup(document, "machine.nodeLabels") for document in documents)
        return node_settings(next(filter(None, labels), {}), ())

    def _claim_nodes(self, problems: Problems) -> None:
        """Each apply replaces a node's whole configuration, so the last of two would win."""
        client = self._args["client_configuration"]
        cluster = client.get(CLIENT_FIELDS[0]) if isinstance(client, dict) else id(client)
        for address in dict.fromkeys(node["address"] for node in self._args["nodes"]):
            if holder := claims.claim("a Talos node", [(cluster, address)], self._subject):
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
        # The patches name the image by the ID computed here, so they wait for the factory's word.
        patches: Any = registered.id.apply(self._patches_if_id_agrees)
        self._guard.checks += [self._check_reboots, self._check_nodes]
        self._guard.checks_once_served.append(self._check_nodes)
        return [
            talos.machine.ConfigurationApply(
                f"{self.pool.name}-{_name_of(node)}",
                node=node["address"],
                endpoint=args["endpoint"],
                client_configuration=credentials,
                machine_configuration_input=pulumi.Output.secret(node["base_configuration"]),
                config_patches=patches,
                apply_mode=args["apply_mode"] or self._default_mode(node),
                opts=self._child(additional_secret_outputs=["clientConfiguration"]),
            )
            for node in args["nodes"]
        ]

    async def _patches_if_id_agrees(self, factory_id: str) -> list[str]:
        if factory_id != self.schematic_id:
            message = f"The factory gave it the ID {factory_id}, not {self.schematic_id}."
            fix = "Use the public factory: an Enterprise one adds its owner to the ID."
            raise refusal(self._subject, "schematic", message, fix)
        return await self._patches_to_apply()

    def _notes(self) -> list[str]:
        notes = ["a running node gets the new image only when you run upgrade_command."]
        if not self._args["nodes"]:
            notes.append(
                "apply the patches yourself, and POST the schematic to "
                f"https://{self._args['factory_host']}/schematics. It serves no image until then."
            )
        if self.pool.taints:
            taints = " ".join(str(taint) for taint in self.pool.taints)
            notes.append(
                "taints do not reach nodes that are already registered. "
                f"For those, run: kubectl taint nodes NODE {taints} {ON_CLUSTER}"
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
            raise refusal(self._subject, "client_configuration", message, fix)
        return fields


def _name_of(node: TalosNode) -> str:
    return node["name"] or str(node["address"])
