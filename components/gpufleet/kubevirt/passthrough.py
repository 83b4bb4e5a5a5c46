"""Permits the pools' GPUs in an existing KubeVirt installation."""

import hashlib
from collections.abc import Mapping
from functools import partial
from typing import Any, Unpack

import pulumi

from gpufleet.arguments.secrets import read_license
from gpufleet.base.component import Component, pools_of
from gpufleet.base.kubernetes_object import KubernetesObject
from gpufleet.base.target import ClusterTarget
from gpufleet.core import yaml_text
from gpufleet.core.kube.objects import Manifest, manifest
from gpufleet.core.text import listed
from gpufleet.core.values import merge
from gpufleet.engine.errors import without_traceback
from gpufleet.kubevirt import devices as kubevirt
from gpufleet.kubevirt.gate import OwnershipGate
from gpufleet.kubevirt.installation import check_kubevirt
from gpufleet.kubevirt.ownership import MARK_PREFIX
from gpufleet.kubevirt.settings import KubevirtPassthroughArgs, KubevirtSettings

_TOKEN = "gpufleet:index:KubevirtPassthrough"


@pulumi.type_token(_TOKEN)
class KubevirtPassthrough(Component):
    """Patches the KubeVirt resource, and stops rather than displace another owner's entries."""

    resource_names: dict[str, list[str]]
    """The `deviceName`s that a VM can ask for, by pool."""
    vm_snippets: dict[str, dict[str, Any]]
    """The fields to merge into a VirtualMachine, by pool. Such a VM cannot live-migrate."""
    patch: KubernetesObject
    """The patch to the KubeVirt resource."""

    @without_traceback()
    def __init__(
        self,
        name: str,
        opts: pulumi.ResourceOptions | None = None,
        **args: Unpack[KubevirtPassthroughArgs],
    ) -> None:
        args = self._validated(_TOKEN, name, KubevirtPassthroughArgs, args)
        problems = self._problems
        cluster = ClusterTarget(problems.subject, args["pools"], args, opts)
        pools = [p for p in pools_of(args["pools"]) if not p.runs_containers]
        version = kubevirt.read_version(args["kubevirt_version"], problems)
        overrides = kubevirt.read_resource_names(args["resource_names"], problems)
        devices = {pool.name: kubevirt.devices_of(pool, overrides, problems) for pool in pools}
        if not pools:
            problems.add("pools", "No pool is for passthrough or vGPU.", "Give one a VM workload.")
        secrets: list[Manifest] = []
        license = None
        if args["vgpu_license"]:
            license, secrets = read_license(args["vgpu_license"], args["vm_namespace"], problems)
            if license.config_map or not any(pool.vgpu_profile for pool in pools):
                message = "It is for the VMs of a vGPU pool, and reaches them as a Secret."
                problems.add("vgpu_license", message, "Add a vGPU pool, and do not use config_map.")
        problems.refuse_if_any()
        cluster.require_readable(
            "Protecting other owners' gates and devices means reading them first"
        )
        cluster.claim("KubeVirt's permitted devices", "Give all the pools to one of them.")
        super().__init__(_TOKEN, name, opts, waive=args["waive"])

        every = [device for found in devices.values() for device in found]
        disable_mdev = args["disable_mdev_configuration"]
        wanted = kubevirt.configuration(every, version, disable_mdev=disable_mdev)
        self._provider = cluster.provider(name, self)
        self.patch = self._declare_patch(args, cluster, wanted)
        for secret in secrets:
            KubernetesObject(f"{name}-license", secret, self._child(provider=self._provider))
        self.resource_names = {
            pool: [device.resource_name for device in found] for pool, found in devices.items()
        }
        license_secret = license.secret if license else None
        self.vm_snippets = {
            pool.name: kubevirt.vm_snippet(pool, self.resource_names[pool.name][0], license_secret)
            for pool in pools
        }
        for pool_name, snippet in self.vm_snippets.items():
            self._case.run.files[f"kubevirt/{pool_name}-vm.yaml"] = yaml_text.dump(snippet)
        self._note("A VM with a GPU cannot live-migrate; a drain shuts it down.")
        if taints := {taint for pool in pools for taint in pool.taints if taint.repels}:
            self._note(
                f"No VM starts there until virt-handler tolerates {listed(sorted(taints))}. "
                "Set that in the KubeVirt resource's spec.workloads.nodePlacement.tolerations."
            )
        self._export("resource_names", "vm_snippets")

    def _declare_patch(
        self, args: KubevirtSettings, cluster: ClusterTarget, wanted: Mapping[str, Any]
    ) -> KubernetesObject:
        # The provider invents its field manager's name. The gate knows ours by this annotation.
        identity = f"{pulumi.get_project()}/{pulumi.get_stack()}/{self._name}"
        mark = MARK_PREFIX + hashlib.sha256(identity.encode()).hexdigest()[:12]
        target = manifest("kubevirt.io/v1", "KubeVirt", args["kubevirt_name"], args["namespace"])
        props = {"target": target["metadata"], "mark": mark, "configuration": wanted}
        props["waive"] = sorted(args["waive"])
        self._gate.add(partial(check_kubevirt, props=props))
        gate = OwnershipGate(f"{self._name}-gate", cluster, props, self._child())
        fields = {
            "metadata": {"annotations": {mark: "true"}},
            "spec": {"configuration": gate.configuration},
        }
        opts = self._child(provider=self._provider)
        return KubernetesObject(f"{self._name}-patch", merge(target, fields), opts, patch=True)
