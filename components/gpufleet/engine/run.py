"""All the state of one run of a program, and each component's part in it."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar, cast

import pulumi

from gpufleet.cluster.client import Reader
from gpufleet.core import kinds
from gpufleet.core.deployed.records import RENEWALS
from gpufleet.core.deployed.state import Deployed, Identity, State
from gpufleet.core.findings import Finding, Findings, errors
from gpufleet.core.kube.objects import Object, labels_of
from gpufleet.core.plan.impact import NEW_NODES, Effect, Impact
from gpufleet.core.plan.release import ReleasePlan
from gpufleet.core.pools.pool import Pool
from gpufleet.core.pools.supply import Supply
from gpufleet.core.rules.base import Rule
from gpufleet.core.text import printable
from gpufleet.engine import sdk
from gpufleet.engine.cluster import Cluster, Route
from gpufleet.engine.environment import RESOURCE_SECONDS, Environment
from gpufleet.engine.inputs import hide_outputs, hide_unknowns, resolved

T = TypeVar("T")

_CURRENT: ContextVar[tuple["Run", object] | None] = ContextVar("gpufleet_run", default=None)
"""A run that the engine's root resource does not hold, with the task that it belongs to."""


@dataclass(eq=False)
class Run:
    environment: Environment | None = field(repr=False)
    """None under Pulumi's own mocks, where no check runs."""
    cases: list["Case"] = field(default_factory=list, repr=False)
    findings: Findings = field(default_factory=Findings)
    secret_texts: frozenset[str] = field(default=frozenset(), repr=False)
    """The texts that the stack's config has encrypted."""
    avoided_pools: list[Pool] = field(default_factory=list)
    """The pools that a migration is leaving, or that it has not made ready yet."""
    inactive_pools: list[Pool] = field(default_factory=list)
    """Those among them that are not meant to take GPU work now."""
    has_unread_pools: bool = False
    """An offline plan has left out pools that another stack exports."""
    _shared: dict[Hashable, Any] = field(default_factory=dict, repr=False)

    # The rest is kept for `gpufleet plan` and `gpufleet.testing` to show.
    pools: list[Pool] = field(default_factory=list)
    supplies: dict[Pool, Supply] = field(default_factory=dict)
    releases: list[ReleasePlan] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    impact: list[Impact] = field(default_factory=list)
    unserved: list[Pool] = field(default_factory=list)
    """Pools that are in no release's `pools`, and that no release's values happen to suit."""
    files: dict[str, str] = field(default_factory=dict)
    """What `plan --out` writes besides values and manifests. It never holds a secret."""
    tokens: dict[str, bool] = field(default_factory=dict)
    """The token of each edit that protection has judged, and whether it was given."""

    @staticmethod
    def current() -> "Run":
        run, task = _CURRENT.get() or (Run(None), None)
        root = pulumi.runtime.get_root_resource()
        if run.environment:
            return run
        if root and sdk.has_engine():
            # The root is the one thing that all of a program's tasks share.
            if "_gpufleet_run" not in vars(root):
                vars(root)["_gpufleet_run"] = Run(Environment(sdk.end_of_program(root)))
                sdk.fail_if_cut_short()
            return cast(Run, vars(root)["_gpufleet_run"])
        if task is not _current_task():
            # One stack serves all the tests on Pulumi's own mocks, so each gets a run of its own.
            run = Run(None, secret_texts=run.secret_texts, _shared=dict(run._shared))
            run.make_current()
        return run

    def make_current(self) -> None:
        _CURRENT.set((self, _current_task()))

    @property
    def errors(self) -> list[Finding]:
        return errors(self.findings)

    @property
    def is_offline(self) -> bool:
        """Whether this is a plan, whose caller shows the findings and the notes itself."""
        return bool(self.environment and not self.environment.is_live)

    @cached_property
    def state(self) -> asyncio.Future[State]:
        assert self.environment, "No check runs under Pulumi's own mocks."
        reading = self.environment.read_state(lambda: [case.resource for case in self.cases])
        return asyncio.ensure_future(reading)

    def shared(self, key: Hashable, make: Callable[[], T]) -> T:
        """Returns what `make` gives, and calls it only once in this run for each key."""
        if key not in self._shared:
            self._shared[key] = make()
        return cast(T, self._shared[key])

    def once(self, key: Hashable, start: Callable[[], Awaitable[T]]) -> Awaitable[T]:
        """Like `shared`, for work that must be awaited."""
        return self.shared(key, lambda: asyncio.ensure_future(start()))

    async def read(self, route: Route, look: Callable[[Reader], T]) -> T:
        """Returns what `look` finds in a cluster, after one login. Raises ServiceError."""
        reader = await self.once(route, lambda: sdk.in_thread(lambda: Reader(*route)))
        return await sdk.in_thread(lambda: look(reader))

    def claim(self, thing: str, places: Iterable[Hashable], holder: str) -> str | None:
        """Claims `thing` in these places. Returns whoever holds it in one of them already."""
        keys = [("claim", thing, place) for place in places]
        earlier = next((self._shared[key] for key in keys if key in self._shared), None)
        self._shared |= dict.fromkeys(keys, earlier or holder)
        return cast(str | None, earlier)

    def note(self, text: str, resource: pulumi.Resource) -> None:
        self.notes.append(text)
        pulumi.log.info(printable(text), resource)

    async def removed(self, *wanted: str) -> list[Deployed]:
        """Waits for the program, and returns the deployed components of these kinds it lacks."""
        deployed = (await self.state).of_kind(*wanted)
        if deployed and self.environment:
            await self.environment.wait_for_program()
        if deployed and (found := [case.found for case in self.cases if case.kind in wanted]):
            await asyncio.wait(found, timeout=RESOURCE_SECONDS)
        kept = {case.old for case in self.cases}
        return [component for component in deployed if component not in kept]


def _current_task() -> object:
    with suppress(RuntimeError):
        return asyncio.current_task()
    return False


class Declared(NamedTuple):
    """A child, as its component declared it."""

    resource: pulumi.Resource
    type: str
    name: str
    props: Mapping[str, Any]


@dataclass(eq=False)
class Case:
    """What a check is given: one component as it is wanted, as it is deployed, and its cluster.

    The component fills this in while it is constructed. A check only reads it.
    """

    run: Run
    resource: pulumi.Resource
    kind: str
    name: str
    opts: pulumi.ResourceOptions
    waive: Sequence[str] = ()
    accept: Sequence[str] = ()
    """Its own tokens. Those of its pools are in `pools`."""
    about: Mapping[str, Any] = field(default_factory=dict)
    """The `pool` or `release` to put in its findings."""
    pools: Sequence[Pool] = ()
    """The pools that it makes, serves or shares out."""
    serves: Sequence["Case"] = ()
    """For a release, the components behind its `pools`. They share its waivers."""
    children: list[Declared] = field(default_factory=list)
    cluster: Cluster | None = None
    kubeconfig: pulumi.Input[str] | None = None
    """For a pool, the way to its cluster that its cloud gives."""
    cluster_name: str | None = None
    """What to call its cluster in a message. It is never a secret."""
    record: dict[str, Any] = field(default_factory=dict)
    """What it will save for the next update, with what the checks so far have added."""
    impacts: list[Impact] = field(default_factory=list)
    """What its checks so far have found that the update does."""
    old: Deployed | None = None
    """The component as it is deployed. It and `state` are set once `found` is done."""
    state: State = field(default_factory=State)

    @cached_property
    def found(self) -> asyncio.Future[None]:
        return asyncio.ensure_future(self._find())

    @property
    def is_live(self) -> bool:
        return bool(self.run.environment and self.run.environment.is_live)

    @property
    def releases(self) -> list["Case"]:
        """The releases that serve it, among those that are declared so far."""
        return [case for case in self.run.cases if self in case.serves]

    @property
    def waivers(self) -> list[str]:
        return [waiver for case in (self, *self.releases) for waiver in case.waive]

    @property
    def parent(self) -> "Case | None":
        return getattr(self.opts.parent, "_case", None)

    @property
    def is_retained(self) -> bool:
        """Whether it has `retain_on_delete`, or is part of a component of ours that has."""
        own = self.opts.retain_on_delete
        return bool(self.parent and self.parent.is_retained if own is None else own)

    @property
    def effects(self) -> set[Effect]:
        return {impact.effect for impact in self.impacts}

    @property
    def renewals(self) -> int:
        """How many updates have rolled or replaced its nodes, with this one."""
        is_renewed = self.kind not in kinds.RELEASES and not self.effects.isdisjoint(NEW_NODES)
        return int(self.old.record.get(RENEWALS, 0) if self.old else 0) + is_renewed

    def deployed(self, type_: str, suffix: str) -> Mapping[str, Any]:
        """Returns the outputs of the deployed child `<name>-<suffix>`, or nothing if it is new."""
        return self.old.child(type_, suffix) if self.old else {}

    def waives(self, rule: Rule[Any], pool: str | None = None) -> bool:
        """Whether a rule is waived here, for code that then takes another course."""
        return Findings(self.waivers).waives(rule.name, pool or self.about.get("pool"))

    def would_stop(self, findings: Iterable[Finding]) -> bool:
        """Whether any of these findings is an error that is not waived."""
        return bool(errors(self.judged(findings)))

    def judged(self, findings: Iterable[Finding]) -> list[Finding]:
        """Returns those of these findings that are not waived, as the user should see them."""
        named = (it.within(**self.about) for it in findings)
        if not self.cluster:
            return Findings(self.waivers).add(named)
        addressed = (self.cluster.address.put_in_finding(it) for it in named)
        return Findings(self.waivers, self.cluster.secrets).add(addressed)

    def addressed(self, text: str) -> str:
        """Makes the commands in a note name its cluster, or that of the release that serves it."""
        cluster = next((it.cluster for it in (self, *self.releases) if it.cluster), None)
        return cluster.secrets.hidden_in(cluster.address.put_in(text)) if cluster else text

    async def nodes_labelled(self, selector: Mapping[str, str]) -> list[Object] | None:
        """Returns the nodes that have these labels, or None if the cluster cannot be read."""
        if not self.cluster:
            return None
        read = partial(self.cluster.read, lambda reader: [*reader.items("/api/v1/nodes")])
        if (nodes := await self.run.once(("nodes", self), read)) is None:
            return None
        return [it for it in nodes if selector.items() <= labels_of(it).items()]

    async def ready(self) -> "Case":
        """Waits until `old` and `state` are set. Code that runs outside a check must call this."""
        if self.run.environment:
            await self.found
        return self

    async def comparable(self, value: Any) -> Any:
        """Resolves an input. Against a real state, a plan's made-up Outputs become Opaque."""
        is_made_up = not (self.is_live or self.state.is_simulated)
        return await self.resolved(hide_outputs(value) if is_made_up else value)

    async def resolved(self, value: Any) -> Any:
        """Resolves an input. What a plan does not know may be unchanged, so it becomes Opaque."""
        known = await resolved(value)
        return known if self.is_live else hide_unknowns(known)

    async def waits_for_other_work(self) -> bool:
        """Whether `depends_on` names something that is not ours. Returns once that is deployed."""
        given: Any = pulumi.Output.from_input(self.opts.depends_on or [])
        if sdk.contains_unknowns(known := await given.future(with_unknowns=True)):
            return True
        urns = await sdk.urns_behind(known if isinstance(known, list) else [known])
        return any(kinds.TOKEN_START not in urn for urn in urns)

    async def may_yet_be_mended(self) -> bool:
        """Whether this is a preview, and it waits for something that may change its cluster."""
        return await self.waits_for_other_work() and pulumi.runtime.is_dry_run()

    async def _find(self) -> None:
        self.state = await self.run.state
        if self.state.of_kind(self.kind):
            token = kinds.TOKEN_START + self.kind
            for urn in sdk.possible_urns(self.resource, token, self.name, self.opts):
                if not self.old and (known := await pulumi.Output.from_input(urn).future()):
                    self.old = self.state.find(Identity.of(known))
