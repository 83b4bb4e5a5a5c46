"""Everything that one Helm release will install, worked out and checked."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from gpufleet.core import rules
from gpufleet.core.catalog.platforms import Layer, Owner
from gpufleet.core.chart.lines import CHART_NAME
from gpufleet.core.chart.placement import DRIVER_IDENTITY
from gpufleet.core.chart.values import ChartValues
from gpufleet.core.findings import INVALID_SETTING, Finding, Findings, Severity, errors_first
from gpufleet.core.kube.objects import Manifest
from gpufleet.core.plan import dra
from gpufleet.core.plan.derive import (
    Options,
    as_values,
    derive,
    leaves_driver_to_olm,
    shared_driver_pin,
)
from gpufleet.core.plan.driver_objects import (
    driver_name,
    driver_objects,
    priority_quota,
    unseen_drivers,
)
from gpufleet.core.plan.rollouts import policy_conflicts, shared_policy
from gpufleet.core.pools.pool import Pool
from gpufleet.core.rules.unused import is_about_a_derived_value
from gpufleet.core.secret_texts import Secrets
from gpufleet.core.values import (
    SECRET,
    Opaque,
    Placeholder,
    Setting,
    Values,
    all_leaves,
    leaves,
    lookup,
    map_leaves,
    merge,
    shown,
)

NRI = "cdi.nriPluginEnabled"


@dataclass(frozen=True)
class ReleasePlan:
    chart: str
    version: str
    namespace: str
    pools: Sequence[Pool]
    derived: Sequence[Setting]
    overrides: Mapping[str, Any]
    findings: Sequence[Finding]
    before: Sequence[Manifest] = ()
    """Objects that the chart's pods need."""
    after: Sequence[Manifest] = ()
    """Objects that need the chart."""
    takes_over: Mapping[Layer, Owner] = field(default_factory=dict)
    """Who provides each layer that the operator usually does, and here does not."""
    is_secret: bool = False
    """Whether the overrides hold a secret somewhere."""
    own_name: str | None = None
    """The Helm release's name, if it is not the chart's."""
    adopts: bool = False
    """The Helm release is to be taken over, if the stack does not have it yet."""
    existing_drivers: bool = False
    """Something other than this release's objects installs the pools' drivers."""
    awaits_pods: bool = True
    """False if its pods may be unable to start until the user has upgraded the nodes."""
    former_pin: str | None = None
    """A tag that the shared driver keeps if it is deployed with it. A new one gets no tag."""
    without_nri: "ReleasePlan | None" = None
    """The same plan with NRI off, if gpufleet chose NRI and the pools can do without it."""

    @property
    def name(self) -> str:
        return self.own_name or self.chart

    @property
    def values(self) -> Values:
        return merge(as_values(self.derived), self.overrides)

    @property
    def chart_values(self) -> ChartValues:
        return ChartValues(self.values, self.version)

    @property
    def uses_dra(self) -> bool:
        return self.chart == CHART_NAME and self.chart_values.uses_dra

    @property
    def shown_values(self) -> Values:
        return merge(as_values(self.derived), self._shown_overrides)

    @property
    def _shown_overrides(self) -> Any:
        def hide(leaf: Any) -> Any:
            return Opaque() if self.is_secret and isinstance(leaf, str) else leaf

        return shown(map_leaves(self.overrides, hide))

    def own_driver(self, pool: Pool) -> Mapping[str, Any] | None:
        """Returns the spec of the pool's NVIDIADriver, if it has one."""
        own = (o["spec"] for o in self.after if o["metadata"]["name"] == driver_name(pool))
        return next(own, None)

    def driver_of(self, pool: Pool) -> Mapping[str, Any]:
        """Returns the settings that identify a pool's driver, if this release installs one."""
        if not pool.needs_operators(Layer.DRIVER):
            return {}
        spec = self.own_driver(pool) or self.values.get("driver") or {}
        return {part: spec[part] for part in DRIVER_IDENTITY if part in spec}

    def findings_if_joined_by(self, pool: Pool, waive: Collection[str]) -> list[Finding]:
        """Returns what would be wrong with a further pool, if the values stayed as they are."""
        if not self.derived:
            return []  # The values are the cluster's own, and are not known here.
        values = self.chart_values
        objects = unseen_drivers(values) if self.existing_drivers else self.after
        before, after = (
            rules.check(rules.Subject(values, pools, objects), waive)
            for pools in (self.pools, [*self.pools, pool])
        )
        known = {(finding.rule, finding.key) for finding in before}
        found = [f for f in after if f.pool == pool.name or (f.rule, f.key) not in known]
        return _without_values(found, self.overrides) if self.is_secret else found

    @property
    def explained(self) -> list[Setting]:
        """Every value that is set, with its reason."""
        given = dict(leaves(self._shown_overrides))
        return [
            *(setting for setting in self.derived if setting.key not in given),
            *(Setting(key, value, "Set in values.") for key, value in given.items()),
        ]


def plan_operator(
    pools: Sequence[Pool],
    *,
    namespace: str = "gpu-operator",
    options: Options | None = None,
    overrides: Mapping[str, Any] | None = None,
    waive: Collection[str] = (),
    is_secret: bool = False,
) -> ReleasePlan:
    options = options or Options()
    derived, former_pin = derive(pools, options), None
    unpins = pools[0].platform.uses_olm and lookup(overrides, "driver.version", 0) in (None, "")
    if overrides and unpins:
        driver = {key: value for key, value in overrides["driver"].items() if key != "version"}
        overrides = {**overrides, "driver": driver}
    values = ChartValues(merge(as_values(derived), overrides or {}), options.chart_version)
    pins = list(shared_driver_pin(pools, values, options))
    is_left_to_olm = pins and leaves_driver_to_olm(pools, values)
    if is_left_to_olm:
        former_pin = None if unpins else pins[0].value
    elif pins:
        derived += pins
        values = ChartValues(merge(as_values(derived), overrides or {}), options.chart_version)
    if policy := list(shared_policy(pools, values)):
        derived += policy
        values = ChartValues(merge(as_values(derived), overrides or {}), options.chart_version)
    if options.existing_drivers:
        objects, judged = [], unseen_drivers(values)
    else:
        objects = judged = driver_objects(pools, values, namespace, options.registry)
    known = replace(values, given=map_leaves(values.given, _unknown_if_secret))
    findings = rules.check(rules.Subject(known, pools, judged), waive)
    findings = [it for it in findings if not is_about_a_derived_value(it, overrides or {})]
    if options.uses_dra:
        findings = dra.findings(findings, pools, values, overrides or {})
    else:
        findings += dra.turned_on_by_values(values)
    findings = errors_first(Findings(waive).add([*findings, *policy_conflicts(pools, values)]))
    if unpins and pins and not is_left_to_olm:
        message = (
            f"The driver keeps the tag {pins[0].value}, because the operator's default does not "
            "suit these GPUs or these driver settings."
        )
        fix = "To have no tag, give the image's digest as driver.version."
        findings.append(Finding(INVALID_SETTING, Severity.WARNING, "driver.version", message, fix))
    without_nri = None
    is_our_choice = values.on(NRI) and lookup(overrides, NRI) is None
    if is_our_choice and not any(pool.platform.rewrites_runtime_config for pool in pools):
        without_nri = plan_operator(
            pools,
            namespace=namespace,
            options=replace(options, allows_nri=False),
            overrides=overrides,
            waive=waive,
            is_secret=is_secret,
        )
    needs_quota = any(pool.platform.needs_priority_quota for pool in pools)
    return ReleasePlan(
        CHART_NAME,
        options.chart_version,
        namespace,
        pools,
        derived,
        overrides or {},
        _without_values(findings, overrides) if is_secret else findings,
        before=[priority_quota(namespace)] if needs_quota else [],
        after=objects,
        takes_over={Layer.TOOLKIT: Owner.NOT_NEEDED} if options.uses_dra else {},
        is_secret=is_secret,
        existing_drivers=options.existing_drivers,
        former_pin=former_pin,
        without_nri=without_nri,
    )


def _without_values(findings: Sequence[Finding], values: Any) -> list[Finding]:
    secrets = Secrets(all_leaves(values))
    return [replace(finding.without(secrets), patch=None) for finding in findings]


def _unknown_if_secret(leaf: Any) -> Any:
    """Hides from the rules a value that is encrypted in a plan, or that `import` left out."""
    return Placeholder(SECRET) if leaf == SECRET else leaf
