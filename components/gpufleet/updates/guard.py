"""Holds a component back until its checks against what is deployed have passed."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import pulumi
from pulumi.runtime.resource import all_aliases
from pulumi.runtime.rpc import _expand_dependencies

from gpufleet.base.config_secrets import concealed
from gpufleet.base.report import warn
from gpufleet.core.findings import Finding, Severity, errors
from gpufleet.core.plan.impact import Effect, Impact, worst_for_each_pool
from gpufleet.core.pools.pool import Pool
from gpufleet.core.rules.base import Rule
from gpufleet.core.rules.component_warnings import finding_of
from gpufleet.core.rules.update_rules import ALIAS_MISSING
from gpufleet.core.rules.waivers import is_waived
from gpufleet.core.secret_texts import Secrets
from gpufleet.updates.nulls import restore_nulls
from gpufleet.updates.program import Update
from gpufleet.updates.removals import protection_of
from gpufleet.updates.state import HELM_RELEASE, KUBERNETES_PROVIDER, Deployed, Identity, State

if TYPE_CHECKING:
    from gpufleet.updates.cluster import ClusterWatch

Check = Callable[[], Awaitable[None]]
Adjustment = Callable[[pulumi.ResourceTransformArgs], Awaitable[None] | None]


class Declared(NamedTuple):
    resource: pulumi.Resource
    type: str
    name: str
    props: Mapping[str, Any]


class Guard:
    """A component adds its checks while it is constructed, and they run once it is complete."""

    cluster: "ClusterWatch | None" = None
    on_new_name: Callable[[Deployed], None] | None = None
    """Reports a new name, for a component that an alias would not save."""
    old: Deployed | None = None
    """The component as it is deployed. It and `state` are set before any check runs."""
    state = State()

    def __init__(
        self,
        component: pulumi.Resource,
        token: str,
        name: str,
        opts: pulumi.ResourceOptions | None,
    ) -> None:
        self.component, self.token, self.name = component, token, name
        self._opts = opts or pulumi.ResourceOptions()
        self.checks: list[Check] = []
        self.late_checks: list[Check] = []
        """These wait for some of the children, so only `passed` holds anything back for them."""
        self.preview_checks: list[Check] = []
        """These ask what Pulumi itself plans for a child, which only a preview can tell in time."""
        self.checks_once_served: list[Check] = []
        """For a pool. These run again if its release is declared only after it is deployed."""
        self.judges_later_pools: Callable[[Guard], None] | None = None
        """For a release that has looked for pools that it leaves out, and may have missed some."""
        self.adjustments: dict[str, list[Adjustment]] = defaultdict(list)
        """By a Kubernetes child's name, what the checks want changed in its inputs or options."""
        self.former_specs: dict[str, Mapping[str, Any]] = {}
        """By a child's name, the spec that format 1 would give it. That stays until an edit."""
        self.built_on_siblings: set[str] = set()
        """Objects whose spec has another child's output. That child waits for the checks, so no
        check may wait for the spec."""
        self.children: list[Declared] = []
        self.record: dict[str, Any] = {}
        self.waivers: list[str] = []
        self.about: dict[str, Any] = {}
        """The `pool` or `release` to put in its findings."""
        self.pools: Sequence[Pool] = ()
        self.members: Sequence[Any] = ()
        """For a release, the pools as it was given them."""
        self.waits_for: list[Guard] = []
        """If one of these is refused, this one changes nothing either."""
        self.former_pool_names: list[str] = []
        """The deployed names of those of `pools` that have been renamed."""
        self.drained_pools: list[str] = []
        """Pools that this component has emptied, so that no work is lost when they leave."""
        self.effect_of_replacement = Effect.REPLACES_POOL
        """What happens to `pools` if its Kubernetes objects are replaced."""
        self.consequences: Callable[[Impact], Iterable[Impact]] = lambda impact: [impact]
        """What an impact comes to on this component, where that can be worse than usual."""
        self.secrets = Secrets()
        """Secret inputs that a check has opened, and that its findings must not show."""
        self._findings: list[Finding] = []
        self._errors: list[Finding] = []
        self._update = Update.current()
        if self._update:
            self._is_complete: asyncio.Future[None] = asyncio.Future()
            self.deployed = asyncio.ensure_future(self._find_deployed())
            self.checked = asyncio.ensure_future(self._run_checks())
            self.done = asyncio.ensure_future(self._run_late_checks())
            self._update.join(self)

    @property
    def update(self) -> Update:
        assert self._update, "No check runs under Pulumi's own mocks."
        return self._update

    @property
    def is_active(self) -> bool:
        return self._update is not None

    @property
    def is_live(self) -> bool:
        return self._update is not None and self._update.is_live

    @property
    def is_retained(self) -> bool:
        """Whether it has `retain_on_delete`, or is part of a component of ours that has."""
        parent = getattr(self._opts.parent, "_guard", None)
        own = self._opts.retain_on_delete
        return bool(parent and parent.is_retained if own is None else own)

    @property
    def depends_on(self) -> Any:
        """As the component was given it."""
        return self._opts.depends_on

    @property
    def has_errors(self) -> bool:
        return any(not is_waived(f.rule, f.pool, self.waivers) for f in errors(self._findings))

    @property
    def effects(self) -> set[Effect]:
        """For a pool component, what the checks so far say that the update does to it."""
        return {impact.effect for impact in self.update.impacts if impact.pool == self.name}

    async def waits_for_other_work(self) -> bool:
        """Whether `depends_on` names something that is not ours. Returns once that is deployed."""
        given: Any = await pulumi.Output.from_input(self.depends_on or []).future(
            with_unknowns=True
        )
        if pulumi.output.contains_unknowns(given):
            return True
        urns = await _expand_dependencies(given if isinstance(given, list) else [given], None)
        return any("gpufleet:index:" not in urn for urn in urns)

    async def is_known_to_lack(self, child: Mapping[str, Any]) -> bool:
        """Whether a state shows that a child is new. A plan without `--against` has no state.

        :param child: Its outputs in the state.
        """
        has_state = await self.update.state and (self.is_live or self.state.resources)
        return bool(has_state) and not child

    def options(self) -> pulumi.ResourceOptions:
        """The component's options. Its children wait for it, so they are held back with it."""
        gate: Any = [self._gate(self.checked, may_open_early=True)] if self._update else None
        ours = pulumi.ResourceOptions(depends_on=gate, transformations=[self._see_child])
        return pulumi.ResourceOptions.merge(self._opts, ours)

    def passed(self) -> list[Any]:
        """For the `depends_on` of a child that must wait for the late checks too."""
        return [self._gate(self.done)] if self.is_live else []

    def passed_last(self, check: Check) -> list[Any]:
        """For the `depends_on` of a child that must wait for `check`, which needs its siblings."""

        async def run() -> None:
            await self.checked
            if self._is_complete.done() and not self._errors:
                await self._run([check])

        return [self._gate(asyncio.ensure_future(run()))] if self.is_live else []

    def complete(self, after: Iterable[pulumi.Resource] | None = None) -> Any:
        """Starts the checks, and returns the record.

        It resolves only once `after` is deployed, so that a failed update keeps the old record.
        """
        if not self._update:
            return None
        self._is_complete.set_result(None)
        resources = [child.resource for child in self.children] if after is None else [*after]

        async def once_deployed() -> dict[str, Any]:
            await self.checked
            for resource in resources:
                await resource.urn.future()
            return dict(concealed({**self.record, "is_retained": self.is_retained}))

        # An Output would become one secret if any part of it is one.
        return asyncio.ensure_future(once_deployed())

    def found(
        self,
        rule: Rule[Any],
        key: str,
        message: str,
        fix: str | None = None,
        *,
        is_certain: bool = True,
        pool: str | None = None,
    ) -> None:
        finding = finding_of(rule, key, message, fix, pool)
        self.add(finding if is_certain else replace(finding, severity=Severity.WARNING))

    def add(self, finding: Finding) -> None:
        if self.cluster:
            finding = self.cluster.address.put_in_finding(finding)
        message, fix = map(self.secrets.hidden_in, (finding.message, finding.fix))
        about = {**self.about, "pool": self._pool_of(finding)}
        self._findings.append(replace(finding, message=message, fix=fix, **about))

    def _pool_of(self, finding: Finding) -> str | None:
        return finding.pool or self.about.get("pool")

    def disturbs(self, impacts: Iterable[Impact], also_protected: Iterable[str] = ()) -> None:
        """:param also_protected: Pools that were protected, and have left the program."""
        impacts = [actual for impact in impacts for actual in self.consequences(impact)]
        self.update.impacts += impacts
        protected = {*also_protected, *(pool.name for pool in self.pools if pool.protect_workloads)}
        stopped = (impact for impact in impacts if impact.stops_work and impact.pool in protected)
        for impact in worst_for_each_pool(stopped):
            self.add(protection_of(impact))

    def renamed_from(self, old: Deployed) -> None:
        """Reports that this is the deployed component `old`, but that Pulumi does not know it."""
        if old.name != self.name and self.on_new_name:
            self.on_new_name(old)
            return
        change = f"is now named {self.name!r}" if old.name != self.name else "has another parent"
        alias = f'"{old.urn}"' if old.urn else f'pulumi.Alias(name="{old.name}")'
        fix = f"Give {self.name!r} the option aliases=[{alias}], or undo the change."
        if parent := getattr(self._opts.parent, "_guard", None):
            if parent.old is None and parent.token in (old.identity.parents or ()):
                return  # The parent has been renamed, and says so itself.
            fix = f"Undo the change, because {self.name!r} is internal and takes no alias."
        self.found(
            ALIAS_MISSING,
            "opts",
            f"{old.type.rpartition(':')[2]} {old.name!r} {change}, and has no alias. Pulumi would "
            "delete what it has deployed.",
            fix,
        )

    async def _find_deployed(self) -> Deployed | None:
        self.state = await self.update.state or State()
        if not self.state.of_type(self.token):
            return None
        opts = self._opts
        urns = [
            pulumi.create_urn(self.name, self.token, opts.parent),
            *all_aliases(opts.aliases, self.name, self.token, opts.parent),
            *self.component._aliases,  # It has those that a transformation adds.
        ]
        for urn in urns:
            known = await pulumi.Output.from_input(urn).future()
            if known and (found := self.state.find(Identity.of(known))):
                return found
        return None

    async def _run_checks(self) -> None:
        either: list[asyncio.Future[Any]] = [self._is_complete, self.update.ended]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        self.old = await self.deployed
        if self._is_complete.done():  # Otherwise its constructor has failed.
            await self._run(self.checks)

    async def _run_late_checks(self) -> None:
        await self.checked
        if self._is_complete.done() and not self._errors:
            await self._run(self.late_checks)

    async def run_preview_checks(self) -> None:
        checks, self.preview_checks = self.preview_checks, []
        if self.old:
            await self._run(checks)

    async def run_checks_once_served(self) -> None:
        checks, self.checks_once_served = self.checks_once_served, []
        await self._run(checks)

    async def _run(self, checks: Sequence[Check]) -> None:
        for check in checks:
            await check()
        if errors(self._findings):
            await self.update.let_it_run()  # A later release may waive them for its pools.
        found = [f for f in self._findings if not is_waived(f.rule, f.pool, self.waivers)]
        self._findings = []
        self._errors += errors(found)
        self.update.errors += errors(found)
        for finding in found:
            if finding.severity is Severity.WARNING:
                warn(finding, None if self._errors else self.component)

    def _gate(self, checked: Awaitable[None], *, may_open_early: bool = False) -> Any:
        async def opened() -> None:
            if may_open_early and await self.update.needs_components_registered:
                return
            await checked
            for other in self.waits_for:
                await other.checked
            if any(guard._errors for guard in (self, *self.waits_for)):
                await self.update.refuse()

        return pulumi.Output.from_input(opened())

    def _see_child(
        self, args: pulumi.ResourceTransformationArgs
    ) -> pulumi.ResourceTransformationResult | None:
        if args.resource is self.component:
            return None
        # Older engines do not pass this option on to a component's children.
        retain = self._opts.retain_on_delete if args.opts.retain_on_delete is None else None
        more = pulumi.ResourceOptions(retain_on_delete=retain)
        if args.opts.parent is self.component:
            self.children.append(Declared(args.resource, args.type_, args.name, args.props))
            is_kubernetes = args.type_.startswith(("kubernetes:", KUBERNETES_PROVIDER))
            # A plan shows the values that the checks have settled on, too.
            if (self.is_live and is_kubernetes) or (self.is_active and args.type_ == HELM_RELEASE):
                more.transforms = [self._adjust]
        if retain is None and not more.transforms:
            return None
        opts = pulumi.ResourceOptions.merge(args.opts, more)
        return pulumi.ResourceTransformationResult(args.props, opts)

    async def _adjust(
        self, args: pulumi.ResourceTransformArgs
    ) -> pulumi.ResourceTransformResult | None:
        """A transform is the one way to set an option from something that must be awaited."""
        await self.checked
        if args.name not in self.adjustments:
            return None
        if args.type_ == HELM_RELEASE:
            declared = next(child for child in self.children if child.name == args.name)
            await restore_nulls(args, declared.props["values"])
        for adjust in self.adjustments[args.name]:
            if pending := adjust(args):
                await pending
        return pulumi.ResourceTransformResult(args.props, args.opts)
