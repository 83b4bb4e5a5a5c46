"""The image and machine patches that make Talos nodes a GPU pool."""

from collections.abc import Iterator
from functools import partial
from typing import Any, Unpack

import pulumi

from gpufleet.arguments.validation import validated
from gpufleet.base import claims
from gpufleet.base.component import PoolComponent
from gpufleet.base.errors import refusal, refusals_name_the, require_extra
from gpufleet.base.report import note, report
from gpufleet.core import yaml_text
from gpufleet.core.catalog.cards import CARDS
from gpufleet.core.findings import Problems
from gpufleet.core.plan.impact import (
    Effect,
    Watched,
    node_settings,
    watched_labels,
    watched_lasting_taints,
)
from gpufleet.core.text import listed, squashed
from gpufleet.core.values import lookup
from gpufleet.talos.kubelet import APPLY, check_kubelets
from gpufleet.talos.settings import (
    CLIENT_FIELDS,
    TalosGpuPatchesArgs,
    TalosNode,
    describe,
    take_waivable,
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
        self._report(waivable)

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
        if self._args["apply_mode"] == "reboot":
            cause = "its patches changed, and `apply_mode` is reboot"
            kept = self._former_patches
            yield Watched(
                "patches",
                self.patches,
                Effect.ROLLS_NODES,
                cause,
                lambda old, new: old not in (new, kept),
            )

    @property
    def _former_patches(self) -> list[str] | None:
        """Those without USB functions, if it rebinds one that only `pci_devices` shows."""
        machine, former = self._machine, self._machine.without_companions
        has_unlisted = len(machine.pci_addresses) > len(self._args["pci_addresses"])
        return former.patches if machine != former and has_unlisted else None

    async def _patches_to_apply(self) -> list[str]:
        """A USB function that an earlier gpufleet did not rebind is no reason for a reboot."""
        guard, former = self._guard, self._former_patches
        if guard.is_active and former and self._args["apply_mode"] == "reboot":
            old = await guard.deployed
            applies = [it for it in guard.state.children(old) if it.type == APPLY] if old else []
            if any(it.outputs.get("configPatches") == former for it in applies):
                return former
        return self.patches

    async def _check_nodes(self) -> None:
        patches = await self._patches_to_apply()
        if patches != self.patches:
            text = (
                f"Pool {self.pool.name!r}: its cards' USB functions are not rebound yet, because "
                "that would reboot the nodes. Set apply_mode to no_reboot for one update."
            )
            note(text, self)
        check = partial(check_kubelets, self._guard, self._args["nodes"], patches)
        self._guard.checks_once_served.append(check)
        await check()

    def _recover(self) -> dict[str, Any]:
        patches = self._guard.old and self._guard.old.outputs.get("patches")
        if not isinstance(patches, list):
            return {}
        documents = (document for patch in patches for document in yaml_text.load_all(patch))
        labels = (lookup(document, "machine.nodeLabels") for document in documents)
        return {"patches": patches, **node_settings(next(filter(None, labels), {}), ())}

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
        self._guard.checks.append(self._check_nodes)
        return [
            talos.machine.ConfigurationApply(
                f"{self.pool.name}-{node['name'] or node['address']}",
                node=node["address"],
                endpoint=args["endpoint"],
                client_configuration=credentials,
                machine_configuration_input=self._checked_base(node),
                config_patches=patches,
                apply_mode=args["apply_mode"],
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

    def _checked_base(self, node: TalosNode) -> pulumi.Output[str]:
        def checked(base: str) -> str:
            if flaw := self._machine.flaw_in_base(base):
                message = f"The base_configuration of {node['name'] or node['address']} {flaw[0]}."
                raise refusal(self._subject, "nodes", message, flaw[1])
            return base

        return pulumi.Output.secret(node["base_configuration"]).apply(checked)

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
                f"For those, run: kubectl taint nodes NODE {taints}"
            )
        if not self.pool.runs_containers:
            notes.append("VMs need the IOMMU and virtualisation turned on in the firmware.")
            if self._may_miss_usb_function():
                notes.append(
                    "many Turing cards have a USB function, at the GPU's address with .2 in place "
                    "of .0. If yours has, add it to pci_addresses, or no VM can start with it."
                )
        elif self._args["fabric_manager"] is None and (
            switched := [gpu.name for gpu in self.pool.gpus if gpu.nvswitch]
        ):
            notes.append(
                f"on a board with NVSwitch, CUDA fails on the {listed(switched)} without the "
                "fabric manager. Set fabric_manager to true for such a board, or else to false."
            )
        return notes

    def _may_miss_usb_function(self) -> bool:
        machine = self._machine
        is_described = self._args["pci_devices"] or machine != machine.without_companions
        cards = (gpu for gpu in self.pool.gpus if gpu.name in CARDS)
        return not is_described and any(card.architecture == "turing" for card in cards)

    def _as_client_fields(self, configuration: Any) -> dict[str, Any]:
        """Reads the SDK's own type, or a mapping with keys in snake_case or camelCase."""
        given = configuration if isinstance(configuration, dict) else {}
        by_name = {squashed(key): value for key, value in given.items()}
        fields = {
            f: by_name.get(squashed(f)) or getattr(configuration, f, None) for f in CLIENT_FIELDS
        }
        if not all(value is not None for value in fields.values()):
            message = "It is not a Talos client configuration."
            fix = f"Give {listed(CLIENT_FIELDS)}."
            raise refusal(self._subject, "client_configuration", message, fix)
        return fields
