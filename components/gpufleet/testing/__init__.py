"""Runs Pulumi programs with no engine, cloud or cluster, and shows what they would create."""

import asyncio
import contextvars
import json
import sys
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, cast

import pulumi
from google.protobuf.json_format import MessageToDict
from pulumi.runtime import settings

from gpufleet.arguments.pools import Pool
from gpufleet.core import values
from gpufleet.core.chart.lines import CHART_NAME
from gpufleet.core.deployed.reading import is_relevant, read_state
from gpufleet.core.deployed.state import State
from gpufleet.core.findings import Finding, Refused, errors
from gpufleet.core.plan.impact import Impact
from gpufleet.core.values import from_pulumi
from gpufleet.engine import sdk
from gpufleet.engine.environment import Offline
from gpufleet.engine.run import Run
from gpufleet.safeguards.removals import verdict_on
from gpufleet.testing import clouds, unknowns
from gpufleet.testing.monitor import Monitor

sdk.require("pulumi.runtime.settings", "ROOT SETTINGS.outputs")

__all__ = ["SECRET", "UNKNOWN", "Mocks", "Resource", "Result", "run"]

SECRET = values.SECRET
"""Stands in a Result wherever the program has a secret."""
UNKNOWN = values.UNKNOWN
"""Stands in a Result wherever the program has a value that the mocks cannot know."""


class Mocks(pulumi.runtime.Mocks):
    """Answers the lookups that the components make. Works with `pulumi.runtime.set_mocks` too."""

    def new_resource(
        self, args: pulumi.runtime.MockResourceArgs
    ) -> tuple[str | None, dict[str, Any]]:
        id_, computed = clouds.created(args.typ, args.name, args.inputs)
        return args.resource_id or id_, {**computed, **args.inputs}

    def call(self, args: pulumi.runtime.MockCallArgs) -> tuple[dict[str, Any], list[Any]]:
        return clouds.looked_up(args.token, args.args), []


@dataclass(frozen=True)
class Resource:
    type: str
    name: str
    inputs: dict[str, Any]
    """The inputs as the provider gets them: in camelCase, and after any transforms."""
    custom: bool
    """False for a component."""
    parent: str | None
    """Its parent's name. `provider` and `depends_on` hold names too."""
    provider: str | None
    depends_on: tuple[str, ...]
    ignore_changes: tuple[str, ...]
    retain_on_delete: bool
    aliases: tuple[dict[str, Any], ...] = ()
    """Each with whichever of `name`, `type`, `parentUrn` and `noParent` it states."""
    replace_on_changes: tuple[str, ...] = ()
    delete_before_replace: bool = False
    protect: bool = False


@dataclass
class Result:
    resources: list[Resource] = field(default_factory=list)
    outputs: dict[str, Any] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    components: dict[str, Any] = field(default_factory=dict, repr=False)
    """Internal. The outputs of gpufleet's components, by URN."""
    report: Run = field(default_factory=lambda: Run(None), repr=False)
    """Internal. All that gpufleet decided."""

    @property
    def errors(self) -> list[Finding]:
        return errors(self.findings)

    @property
    def impact(self) -> list[Impact]:
        """With `against`, the worst effect on each pool that the update disturbs."""
        return self.report.impact

    @property
    def pools(self) -> list[Pool]:
        return cast(list[Pool], [*dict.fromkeys(self.report.pools)])

    @property
    def values(self) -> dict[str, Any]:
        """The operator's Helm values. Empty if the program installs no operator."""
        operators = (r for r in self.report.releases if r.chart == CHART_NAME)
        return next((release.shown_values for release in operators), {})

    def of_type(self, token: str) -> list[Resource]:
        """Returns the resources of a type, given in full or by its last part, as in `NodeGroup`."""
        return [r for r in self.resources if token in (r.type, r.type.rpartition(":")[2])]

    def one(self, token: str) -> Resource:
        found = self.of_type(token)
        if len(found) != 1:
            raise LookupError(f"Expected one {token}, found {[item.name for item in found]}.")
        return found[0]


def run(
    program: Callable[[], object],
    *,
    config: Mapping[str, Any] | None = None,
    secret_keys: Iterable[str] = (),
    project: str = "project",
    stack: str = "test",
    organization: str = "organization",
    mocks: pulumi.runtime.Mocks | None = None,
    raise_on_refusal: bool = True,
    against: Result | Mapping[str, Any] | None = None,
) -> Result:
    """Previews `program` in a Pulumi runtime of its own, so tests cannot affect each other.

    :param config: Stack config. A key without a namespace is the project's.
    :param raise_on_refusal: False puts a refusal's findings in the result, as `plan` does.
    :param against: What is deployed: an earlier result, or the parsed JSON of `gpufleet plan` or of
        `pulumi stack export`. If you give `project` and `stack`, the JSON must be about that stack.
    """

    def qualified(key: str) -> str:
        return key if ":" in key else f"{project}:{key}"

    result, deployed = Result(), State()
    if isinstance(against, Result):
        deployed = read_state(_as_plan(against))
    elif against is not None:
        is_named = project != "project" and stack != "test"
        deployed = read_state(against, (stack, project) if is_named else None)
    monitor = Monitor(mocks or Mocks())

    def checked_program() -> object:
        ended = sdk.end_of_program(pulumi.runtime.get_root_resource())
        result.report.environment = Offline(ended, deployed)
        result.report.make_current()
        verdict_on(result.report)
        pulumi.runtime.register_stack_transformation(monitor.note_class)
        return program()

    async def main() -> None:
        # The SDK's default set is shared, and may hold what a refused run left unfinished.
        settings.SETTINGS.outputs = set()
        pulumi.runtime.set_all_config(
            {
                qualified(k): v if isinstance(v, str) else json.dumps(v)
                for k, v in (config or {}).items()
            },
            [qualified(key) for key in secret_keys],
        )
        pulumi.runtime.set_mocks(
            monitor.mocks, project, stack, preview=True, monitor=monitor, organization=organization
        )
        settings.ROOT.set(None)  # run_in_stack makes the root that collects the exports.
        await pulumi.runtime.run_in_stack(checked_program)  # type: ignore[arg-type]

    refused: tuple[Finding, ...] = ()
    try:
        with unknowns.in_look_ups_and_config(result.report.notes):
            contextvars.Context().run(_run_on_own_loop, main)
    except Refused as refusal:
        if raise_on_refusal:
            raise
        refused = refusal.findings
    result.findings = list(dict.fromkeys([*refused, *result.report.findings]))
    result.resources = sorted(map(_recorded, monitor.registered), key=lambda r: (r.type, r.name))
    result.outputs = _plain(MessageToDict(monitor.exports))
    outputs = sorted(monitor.outputs.items())
    result.components = {u: _plain(MessageToDict(o)) for u, o in outputs if is_relevant(u)}
    return result


def _as_plan(result: Result) -> dict[str, Any]:
    pools, resources = [pool.as_json() for pool in result.pools], [*map(vars, result.resources)]
    return {"pools": pools, "resources": resources, "components": result.components}


def _run_on_own_loop(main: Callable[[], Any]) -> None:
    # Left alone, the SDK gives each worker thread a loop that it never closes. A factory keeps the
    # runner from replacing the loop that the caller's own mocks use.
    new_loop = asyncio.new_event_loop
    with closing(new_loop()) as shared, asyncio.Runner(loop_factory=new_loop) as runner:
        # A transform may wait for any other resource, so no registration may wait for a thread.
        workers = ThreadPoolExecutor(sys.maxsize, "mocks", asyncio.set_event_loop, (shared,))
        runner.get_loop().set_default_executor(workers)
        # After a refusal, outputs that are left unresolved are expected.
        runner.get_loop().set_exception_handler(lambda *_: None)
        runner.run(main())


def _recorded(request: Any) -> Resource:
    inputs = _plain(MessageToDict(request.object))
    inputs.pop("__provider", None)  # A dynamic resource's pickled code.
    return Resource(
        request.type,
        request.name,
        inputs,
        request.custom,
        _name_in(request.parent) if ":Stack::" not in request.parent else None,
        _name_in(request.provider.rpartition("::")[0]),
        tuple(sorted(_name_in(urn) or "" for urn in request.dependencies)),
        tuple(request.ignoreChanges),
        request.retainOnDelete,
        tuple(MessageToDict(alias.spec) for alias in request.aliases),
        tuple(request.replaceOnChanges),
        request.deleteBeforeReplace,
        request.protect,
    )


def _name_in(urn: str) -> str | None:
    return urn.split("::", 3)[3] if urn else None


def _plain(value: Any) -> Any:
    """Reads Pulumi's wire form, in which every number is a float and a secret is a wrapper."""
    if isinstance(value, dict):
        return (
            SECRET if sdk.is_wrapped_secret(value) else {k: _plain(value[k]) for k in sorted(value)}
        )
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return UNKNOWN if value == sdk.UNKNOWN_TEXT else from_pulumi(value)
