"""The cluster autoscaler with its role, for the pools that it is given."""

import hashlib
from collections.abc import Sequence
from functools import partial
from typing import Any, Unpack

import pulumi
import pulumi_aws as aws
from pulumi_kubernetes.helm.v3 import Release as HelmRelease

from gpufleet.arguments.secrets import read_registry
from gpufleet.base.chart_source import chart_inputs, fixed_version
from gpufleet.base.component import Component
from gpufleet.base.helm import default_source
from gpufleet.base.kubernetes_object import KubernetesObject
from gpufleet.base.target import ClusterTarget
from gpufleet.core.findings import ServiceError
from gpufleet.core.kube.objects import Manifest, manifest
from gpufleet.core.plan.registry import Registry
from gpufleet.core.text import listed
from gpufleet.core.values import Values, lookup, merge
from gpufleet.eks import scaling, tags
from gpufleet.eks.autoscaler import chart, checks, identity, placement
from gpufleet.eks.autoscaler.settings import EksClusterAutoscalerArgs
from gpufleet.eks.login import NODE_GROUP
from gpufleet.eks.repair import ADDON
from gpufleet.engine.checks import Case, Results, Stage
from gpufleet.engine.errors import without_traceback
from gpufleet.engine.reach import read_wanted_cluster
from gpufleet.engine.run import Run

_TOKEN = "gpufleet:index:EksClusterAutoscaler"
_AGENT = "pod-identity-agent"


@pulumi.type_token(_TOKEN)
class EksClusterAutoscaler(Component):
    """The cluster autoscaler for these pools alone. It adds nodes to the first that has room."""

    node_selector: dict[str, str]
    """Puts a workload on any of its pools. It holds the labels that they have in common."""
    tolerations: list[dict[str, str]]
    """Lets a workload past the taints of all its pools."""
    affinity: dict[str, Any]
    """A pod's `affinity` for exactly its pools, in case other pools have those labels too."""
    namespace: str
    """The namespace in which it runs, which is its own."""
    role: aws.iam.Role
    """The autoscaler's IAM role."""
    role_arn: pulumi.Output[str]
    """The ARN of the autoscaler's role."""
    release: HelmRelease
    """The Helm release."""

    @without_traceback()
    def __init__(
        self,
        name: str,
        opts: pulumi.ResourceOptions | None = None,
        **args: Unpack[EksClusterAutoscalerArgs],
    ) -> None:
        self._args = args = self._validated(_TOKEN, name, EksClusterAutoscalerArgs, args)
        members, problems = args["pools"], self._problems
        target = ClusterTarget(problems.subject, members, args, opts)
        self.namespace, managed = _namespace_for(name), scaling.managed_in(Run.current())
        registry, secrets = read_registry(args, self.namespace, problems)
        chart.check_overrides(args["values"], problems)
        for it in (it for it in members if it._case in managed):
            message = f"{managed[it._case]} already manages pool {it.pool.name!r}."
            problems.add("pools", message, "Give each pool to one autoscaler.")
        problems.refuse_if_any()
        managed |= {it._case: problems.subject for it in members}
        super().__init__(_TOKEN, name, opts, waive=args["waive"])

        self._eks, pools = members[0]._eks, [it.pool for it in members]
        self._in_aws = self._child(provider=members[0].get_provider(NODE_GROUP))
        groups = [tags.group_name_of(it.node_group) for it in members]
        self._prerequisites = [*self._declare_role(groups), *self._declare_taint_tags()]
        self._declare_release(target.provider(name, self), secrets, self._values(groups, registry))
        self._add_checks()
        if args["image_pull_secrets"]:
            names = listed(args["image_pull_secrets"])
            self._note(
                f"The autoscaler pulls its image with {names}, which must be in its own namespace "
                f"{self.namespace}. With registry_login, gpufleet creates a Secret there."
            )
        self.node_selector = placement.node_selector(pools)
        self.tolerations, self.affinity = placement.tolerations(pools), placement.affinity(pools)
        self._export("node_selector", "tolerations", "affinity", "namespace", "role_arn")

    def _declare_role(self, groups: Sequence[pulumi.Output[str]]) -> list[pulumi.Resource]:
        name, opts = self._case.name, self._in_aws
        self.role = aws.iam.Role(
            f"{name}-role", assume_role_policy=identity.trust_policy(), opts=opts
        )
        self.role_arn = self.role.arn
        text = pulumi.Output.all(self._eks, groups).apply(lambda known: identity.policy(*known))
        association = aws.eks.PodIdentityAssociation(
            f"{name}-identity",
            cluster_name=self._eks.name,
            namespace=self.namespace,
            service_account=chart.SERVICE_ACCOUNT,
            role_arn=self.role.arn,
            # A service account can have only one.
            opts=opts.merge(pulumi.ResourceOptions(delete_before_replace=True)),
        )
        policy = aws.iam.RolePolicy(f"{name}-policy", role=self.role.name, policy=text, opts=opts)
        return [association, policy]

    def _declare_taint_tags(self) -> list[pulumi.Resource]:
        """States each taint that has no value, since the autoscaler may skip it in EKS's answer."""
        declared: list[pulumi.Resource] = []
        for member in self._args["pools"]:
            prefix = f"{self._case.name}-{member.pool.name}"
            bare = {it.key: it.effect for it in member.pool.taints if it.repels and not it.value}
            for key, effect in bare.items():
                tag = (tags.TAINT_TAG + key, f":{effect}")
                declared.append(tags.declare(prefix, member.node_group, *tag, self._in_aws))
        return declared

    def _values(self, groups: Sequence[pulumi.Output[str]], registry: Registry) -> Values:
        eks, pools = self._eks, (it.pool for it in self._args["pools"])
        named, tag = [*zip(pools, groups, strict=True)], eks.version.apply(chart.image_tag)
        derived = {
            **chart.values_for(self.namespace, named, eks.region, tag, registry),
            **identity.pod_values(eks.apply(identity.agent_address)),
            "expanderPriorities": pulumi.Output.all(*groups).apply(self._priorities),
        }
        return merge(derived, self._args["values"])

    def _priorities(self, groups: Sequence[str]) -> dict[str, list[str]]:
        """Ranks the groups in the order of `pools`, but puts last those that a migration avoids."""
        avoided = self._case.run.avoided_pools
        pairs = zip(self._args["pools"], groups, strict=True)
        ranked = sorted(pairs, key=lambda pair: pair[0].pool in avoided)
        return chart.priorities([group for _, group in ranked])

    def _declare_release(
        self, provider: pulumi.ProviderResource, secrets: Sequence[Manifest], values: Values
    ) -> None:
        name, args, gate = self._case.name, self._args, self._gate
        in_cluster = partial(self._child, provider=provider)
        own = manifest("v1", "Namespace", self.namespace)
        namespace = KubernetesObject(f"{name}-own-namespace", own, in_cluster())
        self._prerequisites += [
            namespace,
            *(
                KubernetesObject(f"{name}-secret", it, in_cluster(depends_on=[namespace]))
                for it in secrets
            ),
        ]
        source = args["chart"]
        if source is None:
            source = default_source(gate, chart.REPOSITORY, "GPUFLEET_AUTOSCALER_CHART")
        # A check may yet add the agent to the prerequisites.
        after = pulumi.Output.all(*gate.passed()).apply(lambda _: self._prerequisites)
        self.release = HelmRelease(
            f"{name}-release",
            name=self.namespace,
            namespace=self.namespace,
            **chart_inputs(self._problems.subject, chart.NAME, source, args["chart_login"]),
            version=fixed_version(source) or chart.VERSION,
            values=values,
            opts=in_cluster(depends_on=after, delete_before_replace=True),
        )

    def _add_checks(self) -> None:
        args, gate = self._args, self._gate
        if not self._case.run.environment and args["pod_identity_agent"] is not False:
            self._declare_agent()
        if lookup(args["values"], "image.tag") is None:
            gate.add(partial(checks.check_version, version=self._eks.version))
        gate.add(self._check_cluster)
        gate.add(partial(checks.note_other_pools, members=args["pools"]), stage=Stage.END)

    async def _check_cluster(self, case: Case) -> Results:
        """Looks for another autoscaler, and has the agent declared if the cluster needs one."""
        members, is_wanted = self._args["pools"], self._args["pod_identity_agent"]
        has_ours = bool(case.deployed(ADDON, _AGENT))
        is_missing = not case.is_live
        try:
            if case.is_live:
                await case.waits_for_other_work()
                async for found in checks.check_it_is_alone(case, members, self.namespace):
                    yield found
                access = members[0]._access
                is_missing = not await read_wanted_cluster(
                    case, access.kubeconfig, identity.has_agent
                )
        except ServiceError as reason:
            message = f"gpufleet cannot tell what else runs in the cluster. {reason}"
            is_mild = bool(case.old) or await case.may_yet_be_mended()
            yield checks.AUTOSCALER_UNCHECKED.finding("kubeconfig", message).lowered(is_mild)
        if has_ours or is_missing if is_wanted is None else is_wanted:
            # Of a program's several autoscalers in one cluster, only one may install it.
            is_taken = case.run.claim(_AGENT, [members[0].cluster_identity], case.name)
            if has_ours or not is_taken:
                yield self._declare_agent

    def _declare_agent(self) -> None:
        # Other pods in the cluster may come to rely on it.
        opts = self._in_aws.merge(pulumi.ResourceOptions(retain_on_delete=True))
        name, cluster = f"{self._case.name}-{_AGENT}", self._eks.name
        addon = aws.eks.Addon(name, addon_name=identity.AGENT, cluster_name=cluster, opts=opts)
        self._prerequisites.append(addon)


def _namespace_for(name: str) -> str:
    """Autoscalers in one namespace would share their lease, their status and their priorities."""
    whole_name = f"{pulumi.get_project()}/{pulumi.get_stack()}/{name}"
    return f"gpufleet-autoscaler-{hashlib.sha256(whole_name.encode()).hexdigest()[:8]}"
