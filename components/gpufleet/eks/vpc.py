"""Asks the pool's AWS provider about the cluster's network. A refused look-up can be caught."""

import json
from collections.abc import Awaitable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from typing import Any, Self

import pulumi

from gpufleet.core.findings import ServiceError
from gpufleet.eks.cluster import Cluster
from gpufleet.eks.login import NODE_GROUP, deployed_group, unnamed
from gpufleet.engine.run import Case

Filters = Mapping[str, Sequence[str]]

_GPU_TYPES = ("g*", "p*")
_LONGEST_REASON = 400


@dataclass(frozen=True)
class Vpc:
    """Each look-up raises ServiceError if it fails. The pools share the answers."""

    case: Case
    cluster: Cluster
    view: Hashable
    """It is equal for pools that have the same provider, and have waited for the same work."""

    @classmethod
    async def of(cls, case: Case, source: pulumi.Output[Cluster]) -> Self | None:
        """Returns None under Pulumi's own mocks, and while the cluster is yet to be created."""
        if not (case.run.environment and (cluster := await source.future())):
            return None
        # What a new pool depends on may be what gives the cluster its nodes.
        has_waited = not deployed_group(await case.ready()) and await case.waits_for_other_work()
        provider = case.resource.get_provider(NODE_GROUP)
        return cls(case, cluster, source if has_waited else provider)

    @property
    def tag(self) -> str:
        """The key of the tag that marks what belongs to the cluster."""
        return f"kubernetes.io/cluster/{self.cluster.name}"

    def ask(self, module: str, function: str, **args: Any) -> Awaitable[Mapping[str, Any]]:
        token = f"aws:{module}/{function}:{function}"
        key = (self.view, token, json.dumps(args))
        return self.case.run.once(key, partial(self._invoke, token, args))

    async def ids(self, function: str, filters: Filters) -> frozenset[str]:
        """Returns the IDs of those things in this VPC that pass all of EC2's `filters`."""
        wanted = {"vpc-id": [self.cluster.vpc_id], **filters}
        given = [{"name": name, "values": [*values]} for name, values in wanted.items()]
        return frozenset((await self.ask("ec2", function, filters=given)).get("ids") or ())

    async def nodes(self, filters: Filters) -> frozenset[str]:
        """Returns the cluster's running nodes that have no GPU, so none of gpufleet's own."""
        ours = {"tag-key": [self.tag], **filters}
        if not (found := await self.ids("getInstances", ours)):
            return found
        return found - await self.ids("getInstances", {**ours, "instance-type": _GPU_TYPES})

    async def _invoke(self, token: str, args: Mapping[str, Any]) -> Mapping[str, Any]:
        # The SDK's own functions either block, or give an Output whose failure ends the program.
        release = self.case.run.shared("pulumi-aws", partial(version, "pulumi-aws"))
        opts = pulumi.InvokeOptions(parent=self.case.resource, version=release)
        try:
            return await pulumi.runtime.invoke_async(token, args, opts) or {}
        except Exception as error:  # The SDK raises no narrower type.
            reason = unnamed(" ".join(str(error).split()), self.case, self.cluster)
            _, _, from_aws = reason.rpartition("api error ")
            raise ServiceError(f"{from_aws[:_LONGEST_REASON].rstrip('.')}.") from None
