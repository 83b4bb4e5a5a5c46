"""NVIDIA's standalone device plugin, for GPU containers on Talos 1.12."""

from dataclasses import replace
from typing import Unpack, cast

import pulumi

from gpufleet.arguments.secrets import read_registry
from gpufleet.base.component import Members, pools_of
from gpufleet.base.helm import HelmInstaller
from gpufleet.base.release import ReleaseComponent
from gpufleet.base.target import ClusterTarget
from gpufleet.core.kube.labels import GPU_RESOURCE
from gpufleet.core.plan.dra import check_pools_agree
from gpufleet.core.pools.claims import DEVICE_PLUGIN
from gpufleet.cuda_check.checks import declare_cuda_checks
from gpufleet.cuda_check.settings import check_cuda_settings
from gpufleet.device_plugin.plan import RELEASE_NAME, REPOSITORY, RUNTIME_CLASS, plan_device_plugin
from gpufleet.device_plugin.settings import DevicePluginReleaseArgs
from gpufleet.engine.errors import refusals_name_the
from gpufleet.rollout.sequence import Rollouts

_TOKEN = "gpufleet:index:DevicePluginRelease"
_HELM = HelmInstaller(RELEASE_NAME, REPOSITORY, "GPUFLEET_PLUGIN_CHART")


@pulumi.type_token(_TOKEN)
class DevicePluginRelease(ReleaseComponent):
    """Installs the `nvidia` RuntimeClass and the plugin. Refused beside the operator."""

    resource_name: str = GPU_RESOURCE
    """What a container requests to get a GPU."""
    runtime_class_name: str = RUNTIME_CLASS
    """A GPU pod must name it, or it starts without its GPU."""

    @refusals_name_the("release")
    def __init__(
        self,
        name: str,
        opts: pulumi.ResourceOptions | None = None,
        **args: Unpack[DevicePluginReleaseArgs],
    ) -> None:
        args = self._validated(_TOKEN, name, DevicePluginReleaseArgs, args)
        members = cast(Members, args["pools"])
        cluster = ClusterTarget(self._problems.subject, members, args, opts)
        pools = pools_of(members)
        check_cuda_settings(args, self._problems)
        check_pools_agree(DEVICE_PLUGIN, pools, self._problems)
        registry, secrets = read_registry(args, args["namespace"], self._problems)
        self._problems.refuse_if_any()
        plan = plan_device_plugin(pools, args["namespace"], registry)
        plan = replace(plan, before=[*plan.before, *secrets])
        super().__init__(_TOKEN, name, plan, cluster, opts, args)
        rollouts = Rollouts(self._installation, args["wait_minutes"])
        installed = self._install(_HELM, args, registry)
        self.cuda_checks = declare_cuda_checks(
            self._installation, args, registry, installed, RUNTIME_CLASS
        )
        rollouts.follow(installed, self.cuda_checks)
        self._export("namespace", "resource_name", "runtime_class_name", after=installed)
