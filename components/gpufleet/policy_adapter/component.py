"""Installs today's operator from the settings that Opni's GpuPolicyAdapter took."""

from collections.abc import Mapping
from typing import Any, Unpack, cast

import pulumi
import yaml

from gpufleet.arguments.pools import Pool
from gpufleet.arguments.validation import validated
from gpufleet.base.component import Component
from gpufleet.base.target import ClusterArgs, check_readable_now
from gpufleet.cluster.client import Reader, Unreadable
from gpufleet.core import kinds, yaml_text
from gpufleet.core.chart.lines import nearest_line
from gpufleet.core.findings import Finding, Problems
from gpufleet.core.kube.labels import GPU_RESOURCE
from gpufleet.core.rules.base import warning_rule
from gpufleet.core.rules.waivers import mistakes_in_waivers
from gpufleet.core.values import lookup, merge
from gpufleet.engine.checks import Case, Results
from gpufleet.engine.errors import refusals_name_the
from gpufleet.gpu_operator.component import GpuOperatorRelease
from gpufleet.gpu_operator.settings import GpuOperatorSettings
from gpufleet.policy_adapter import opni
from gpufleet.policy_adapter.observed import Observed
from gpufleet.policy_adapter.settings import GpuPolicyAdapterArgs
from gpufleet.safeguards.identity import may_be_in, renamed

DOCKER_UNSUPPORTED = warning_rule("docker-unsupported", on=[kinds.ADAPTER])(
    "The operator still detects Docker, but NVIDIA no longer lists it as supported.",
    "Move the GPU nodes to containerd, or waive this rule to try it.",
)

_TOKEN = "gpufleet:index:GpuPolicyAdapter"


@pulumi.type_token(_TOKEN)
class GpuPolicyAdapter(Component):
    """A GpuOperatorRelease for k3s, RKE2 and RKE, set up the way Opni's adapter was."""

    operator: GpuOperatorRelease
    """The release that it installs."""
    pools: list[Pool]
    """The pools that the release serves."""
    kubernetes_provider: str
    """The distribution that was given or detected."""
    container_runtime: str
    """The container runtime that was given or detected."""
    resource_name: str = GPU_RESOURCE
    """What a container requests to get a GPU."""

    @refusals_name_the("release", "-operator")
    def __init__(
        self,
        name: str,
        opts: pulumi.ResourceOptions | None = None,
        **args: Unpack[GpuPolicyAdapterArgs],
    ) -> None:
        problems = Problems(f"GpuPolicyAdapter {name!r}")
        args, warnings = _with_manifest(args, problems)
        overrides = opni.values_for(args["images"], args["template"], problems)
        self.kubernetes_provider, self.container_runtime, seen = _distribution(args, problems)
        platform = opni.platform_for(self.kubernetes_provider, self.container_runtime, problems)
        variables = platform.toolkit_variables(has_nri=nearest_line(args["chart_version"]).has_nri)
        values = merge(opni.keeping_platform_env(overrides.result, variables), args["values"])
        pools: Any = args["pools"] or {"gpus": opni.default_pool(values)}
        self.pools = []
        for pool_name, described in pools.items():
            with problems.within(f"pools.{pool_name}", pool_name) as own:
                pool = Pool(pool_name, platform.name, **described)
                if seen and not args["adopt"]:
                    completed: Any = {**seen.settings_of(pool, values), **described}
                    pool = Pool(pool_name, platform.name, **completed)
                    warnings += seen.warnings_about(pool, values)
                self.pools.append(pool)
                if described.get("driver_version") and "driver" in args["images"]:
                    message = "It would replace the tag or digest in images.driver."
                    own.add("driver_version", message, "Remove one of them.")
        problems.refuse_if_any()
        super().__init__(
            _TOKEN, name, opts, waive=args["waive"], about={"release": f"{name}-operator"}
        )

        if self.container_runtime == "docker":
            why = DOCKER_UNSUPPORTED.explanation
            warnings.append(DOCKER_UNSUPPORTED.finding("container_runtime", why))
        self._gate.report([*warnings, *overrides.warnings])
        shared = (*GpuOperatorSettings.__annotations__, *ClusterArgs.__annotations__)
        settings: Any = {key: value for key, value in args.items() if key in shared}
        waive = [it for it in args["waive"] if not any(mistakes_in_waivers([it], [kinds.OPERATOR]))]
        settings |= {"values": values, "waive": waive}
        self.operator = GpuOperatorRelease(
            f"{name}-operator", self._child(), pools=self.pools, **settings
        )
        self._gate.add(self._check_it_was_not_renamed)
        if lookup(self.operator.values, "cdi.nriPluginEnabled") is True:
            text = "With NRI the operator deletes the RuntimeClass 'nvidia'. Pods must not name it."
            self._note(text)
        self._export("kubernetes_provider", "container_runtime", after=())

    def _reporters(self) -> list[str]:
        return [kinds.ADAPTER, kinds.OPERATOR]

    async def _check_it_was_not_renamed(self, case: Case) -> Results:
        """Reports a rename that lacks an alias. The alias belongs here, not on the release."""
        for old in [] if case.old else await case.run.removed(case.kind):
            if any([await may_be_in(self.operator._case, it) for it in case.state.inside(old)]):
                yield renamed(case, old)
                return


def _with_manifest(
    given: GpuPolicyAdapterArgs, problems: Problems
) -> tuple[GpuPolicyAdapterArgs, list[Finding]]:
    args = validated(problems.subject, GpuPolicyAdapterArgs, given)
    document: Any = args["manifest"]
    if document is None:
        return args, []
    if isinstance(document, str):
        try:
            documents = yaml_text.load_all(document)
        except yaml.YAMLError as error:
            message = f"It is not YAML: {' '.join(str(error).split())}"
            problems.add("manifest", message, "Correct it.")
            raise problems.refusal() from None
        document = documents[0] if len(documents) == 1 else None
    translation = opni.arguments_in(document, problems)
    problems.refuse_if_any()
    stated = {key: value for key, value in given.items() if value is not None}
    merged = {**translation.result, **stated}
    for key in ("images", "template"):
        if isinstance(translation.result.get(key), Mapping):
            merged[key] = merge(translation.result[key], cast(Any, args)[key])
    return validated(problems.subject, GpuPolicyAdapterArgs, merged), translation.warnings


def _distribution(
    args: GpuPolicyAdapterArgs, problems: Problems
) -> tuple[str, str, Observed | None]:
    """Returns the provider and the runtime, and what the cluster showed if either is `auto`."""
    provider: str | None = args["kubernetes_provider"]
    runtime: str | None = args["container_runtime"]
    chosen, seen = {"kubernetes_provider": provider, "container_runtime": runtime}, None
    if automatic := [setting for setting, value in chosen.items() if value in (None, opni.AUTO)]:
        kubeconfig, context = check_readable_now(args, automatic, problems)
        try:
            with Reader(kubeconfig, context) as cluster:
                seen = Observed.read(cluster)
        except Unreadable as reason:
            message = f"'auto' cannot read the cluster. {reason}"
            problems.add(automatic[0], message, f"Fix that, or set {automatic[0]}.")
            raise problems.refusal() from None
        if "kubernetes_provider" in automatic:
            provider = opni.detect_provider(seen.nodes, problems)
        if "container_runtime" in automatic:
            runtime = opni.detect_runtime(seen.nodes, problems)
    if provider is None or runtime is None:
        raise problems.refusal()
    return provider, runtime, seen
