"""Declares a pool's NodeOverlays, unless its cluster's Karpenter would not use them."""

import asyncio
from contextlib import suppress
from functools import cached_property, partial
from itertools import count
from typing import NamedTuple

import pulumi

from gpufleet.base.kubernetes_object import KubernetesObject
from gpufleet.cluster.client import Forbidden, Reader
from gpufleet.cluster.karpenter import karpenter_has_gate
from gpufleet.core import kinds
from gpufleet.core.kube.objects import name_of
from gpufleet.core.pools.pool import Pool
from gpufleet.core.rules.base import warning_rule
from gpufleet.core.values import lookup
from gpufleet.engine.checks import Case, Results
from gpufleet.engine.gate import Gate
from gpufleet.karpenter.shares import (
    API_VERSION,
    limit_findings,
    limit_for_one_node,
    overlay,
    shares_of,
)

KARPENTER_COUNTS_WHOLE_GPUS = warning_rule("karpenter-counts-whole-gpus", on=[kinds.KARPENTER])(
    "Karpenter learns of a pool's shares from the NodeOverlays that gpufleet derives from "
    "`sharing`. Here it has none, or may ignore them, and plans with whole GPUs. It then starts "
    "too many nodes for shares, and none for MIG slices that go by their profile's name.",
    "Run Karpenter 1.7 or newer with its NodeOverlay CRD, set its Helm value "
    "settings.featureGates.nodeOverlay to true, and run pulumi up again.",
)

_TYPE = f"kubernetes:{API_VERSION}:NodeOverlay"
_USUAL_WEIGHT = 2
_USE_SHARING = "Give one MIG profile in sharing. Or write a NodeOverlay, and waive this rule."


class _Support(NamedTuple):
    """What a cluster does with NodeOverlays."""

    takes_them: bool = True
    doubt: str | None = None
    """Why Karpenter does not use them, or may not."""
    weight: int = _USUAL_WEIGHT


class Overlays:
    def __init__(self, gate: Gate, pool: Pool, gpu_limit: int) -> None:
        """Adds a check, which must run before the one that judges the component's objects."""
        self._case, self._pool, self._gpu_limit = gate.case, pool, gpu_limit
        self._shares = shares_of(pool)
        if self._shares and gate.case.is_live:
            gate.add(self._declare_if_supported)
        elif self._shares:
            gate.report(limit_findings(pool, gpu_limit))
        elif pool.has_named_slices or pool.sharing:
            message = f"gpufleet cannot count the slices of pool {pool.name!r}. {self._effect}"
            gate.report([KARPENTER_COUNTS_WHOLE_GPUS.finding("sharing", message, _USE_SHARING)])

    def declare_if_offline(self) -> None:
        """Without a cluster to ask, Karpenter is taken to use them."""
        if not self._case.is_live:
            self._declare(_USUAL_WEIGHT)

    @cached_property
    def gpu_limit(self) -> pulumi.Input[int]:
        """The pool's limit. Without overlays, a higher one would let more nodes start at once."""
        given, raised = self._gpu_limit, limit_for_one_node(self._pool, self._gpu_limit)
        if raised == given or not self._case.is_live:
            return raised

        async def in_this_cluster() -> int:
            return raised if (await self._support).takes_them else given

        return pulumi.Output.from_input(in_this_cluster())

    @property
    def _effect(self) -> str:
        if self._pool.has_named_slices:
            return "Karpenter starts no node for a pod that asks for a slice by its name."
        return "Karpenter starts a whole GPU for each share that a pending pod asks for."

    def _declare(self, weight: int) -> None:
        case = self._case
        assert case.cluster, "The pool has declared its provider."
        opts = pulumi.ResourceOptions(parent=case.resource, provider=case.cluster.provider)
        for shares in self._shares:
            suffix, item = overlay(self._pool, shares, weight)
            KubernetesObject(f"{case.name}-{suffix}", item, opts)

    async def _declare_if_supported(self, case: Case) -> Results:
        support = await self._support
        if support.takes_them:
            yield partial(self._declare, support.weight)
            yield limit_findings(self._pool, self._gpu_limit)
        if support.doubt and not await case.may_yet_be_mended():
            effect = "" if support.takes_them else f" {self._effect}"
            yield KARPENTER_COUNTS_WHOLE_GPUS.finding("sharing", support.doubt + effect)

    @cached_property
    def _support(self) -> asyncio.Future[_Support]:
        return asyncio.ensure_future(self._find_support())

    async def _find_support(self) -> _Support:
        case = await self._case.ready()
        assert case.cluster, "The pool has declared its provider."
        await case.waits_for_other_work()  # That may be what installs Karpenter.
        await case.cluster.find_route()
        children = case.old.children if case.old else ()
        deployed = [it.outputs for it in children if it.type == _TYPE]
        weight = int(lookup(deployed[0], "spec.weight") or 0) if deployed else 0
        as_it_is = _Support(bool(deployed), weight=weight or _USUAL_WEIGHT)
        if case.cluster.is_pending:
            return as_it_is._replace(takes_them=True)
        if found := await case.cluster.read(partial(self._read, weight=as_it_is.weight)):
            return found
        doubt = "gpufleet cannot read the cluster's NodeOverlays, so it creates none."
        return as_it_is._replace(doubt=None if deployed else doubt)

    def _read(self, reader: Reader, weight: int) -> _Support | None:
        path, gate = f"/apis/{API_VERSION}/nodeoverlays", None
        try:
            if reader.get(path, limit=1) is None:
                return _Support(False, "The cluster has no NodeOverlay CRD.")
            overlays = [*reader.items(path)]
        except Forbidden:
            return None
        with suppress(Forbidden):
            gate = karpenter_has_gate(reader, "NodeOverlay")
        if gate is False:
            return _Support(False, "Karpenter's feature gate NodeOverlay is off.")
        # Karpenter drops one of two overlays that give the same resource the same weight.
        others = (it for it in overlays if not name_of(it).startswith("gpufleet."))
        taken = {lookup(it, "spec.weight") for it in others}
        weight = next(it for it in count(weight) if it not in taken)
        # Only the controller behind that gate gives an overlay a status.
        if gate or any(lookup(it, "status.conditions") for it in overlays):
            return _Support(weight=weight)
        doubt = (
            "gpufleet cannot find Karpenter's Deployment. Unless its feature gate NodeOverlay is "
            "on, the pool's NodeOverlays have no effect."
        )
        return _Support(True, doubt, weight)
