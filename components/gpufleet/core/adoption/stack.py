"""The stack that takes a running operator over, and the findings about it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from gpufleet.core import rules
from gpufleet.core.adoption.differences import overrides_for
from gpufleet.core.adoption.pools import FoundPool, find_pools
from gpufleet.core.adoption.running import RunningRelease
from gpufleet.core.adoption.secrets import names_of, without_secrets
from gpufleet.core.catalog.platforms import Layer, Owner
from gpufleet.core.chart import cluster_policy
from gpufleet.core.chart.harmless import Place, hidden_values
from gpufleet.core.chart.lines import release_tag
from gpufleet.core.diagnosis.snapshot import Snapshot
from gpufleet.core.findings import Finding, errors
from gpufleet.core.kube.objects import Object
from gpufleet.core.plan.derive import Options, as_values, derive
from gpufleet.core.plan.release import plan_operator
from gpufleet.core.pools.claims import DRA
from gpufleet.core.secret_texts import Secrets
from gpufleet.core.values import Setting, Values, all_leaves, lookup, merge, nested

_ABSENT = object()


@dataclass(frozen=True)
class AdoptingStack:
    pools: Sequence[FoundPool]
    operator: dict[str, Any]
    """The stack's `operator` settings. A value that may be a secret is `[secret]` there."""
    findings: Sequence[Finding] = ()
    """Each error among them is waived."""
    overridden: Sequence[Setting] = ()
    """What gpufleet would have derived in place of some of the values."""
    values: Values = field(default_factory=dict)
    """The values with nothing left out."""
    secrets: dict[Place, Any] = field(default_factory=dict)
    """What is left out, by its place in the values."""

    @property
    def redactor(self) -> Secrets:
        """Hides what is left out, in a message that quotes it."""
        return Secrets(all_leaves(list(self.secrets.values())))

    @property
    def secret_names(self) -> dict[Place, str]:
        """What a program calls each value that is left out."""
        return names_of(self.secrets, self.operator.get("values"))

    @property
    def waivers(self) -> dict[str, Finding]:
        return {":".join(filter(None, [f.rule, f.pool])): f for f in errors(self.findings)}


def stack_for_release(snapshot: Snapshot, running: RunningRelease) -> AdoptingStack:
    """Raises ValueError for a chart version that `chart_version` does not take."""
    values, revision = running.chart_values, running.revision
    found = find_pools(snapshot, values)
    pools = [it.pool for it in found]
    has_drivers = values.on("driver.enabled") and values.on("driver.nvidiaDriverCRD.enabled")
    options = Options(
        chart_version=release_tag(running.operator_version),
        existing_nfd=not values.on("nfd.enabled"),
        existing_drivers=has_drivers or any(p.owners[Layer.DRIVER] is Owner.CLOUD for p in pools),
        uses_dra=values.uses_dra,
    )
    derived = derive(pools, options)
    overrides = overrides_for(running, as_values(derived))
    is_shared = values.on("driver.enabled") and not has_drivers
    if is_shared or values.has_default_driver:
        # Even if it is the chart's default, or the next chart would change it.
        overrides = merge(overrides, nested("driver.version", values.get("driver.version")))
    secrets = dict(hidden_values(overrides))
    plan = plan_operator(pools, namespace=revision.namespace, options=options, overrides=overrides)
    settings = {
        "adopt": True,
        "release_name": revision.name,
        "namespace": revision.namespace,
        "existing_namespace": True,
        "chart_version": options.chart_version,
        "allocation": options.uses_dra and DRA,
        "existing_nfd": options.existing_nfd,
        "existing_drivers": options.existing_drivers,
        "values": without_secrets(overrides, secrets),
    }
    overridden = [it for it in derived if lookup(overrides, it.key, _ABSENT) is not _ABSENT]
    stated = {key: value for key, value in settings.items() if value}
    return AdoptingStack(found, stated, plan.findings, overridden, overrides, secrets)


def stack_for_olm(snapshot: Snapshot, policy: Object) -> AdoptingStack:
    """On OpenShift the operator stays as it is, and the stack checks it against the pools."""
    found = find_pools(snapshot, cluster_policy.live_values(policy))
    findings = rules.check_live_policy(policy, snapshot.drivers, [it.pool for it in found])
    settings = {"namespace": snapshot.operator_namespace, "existing_policy": True}
    return AdoptingStack(found, {key: value for key, value in settings.items() if value}, findings)
