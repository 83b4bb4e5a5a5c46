"""Runs one component's checks, stage by stage, and holds its children back until they pass."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import cached_property, partial
from typing import Any, Protocol, cast

import pulumi

from gpufleet.core import kinds
from gpufleet.core.deployed import records
from gpufleet.core.deployed.state import HELM_RELEASE, KUBERNETES_PROVIDER
from gpufleet.core.findings import Finding, Severity, errors
from gpufleet.core.plan.impact import Impact
from gpufleet.core.rules.base import warning_rule
from gpufleet.core.values import Values, merge
from gpufleet.engine.checks import Check, Edit, Stage, each
from gpufleet.engine.inputs import resolved
from gpufleet.engine.protection import Protection
from gpufleet.engine.run import Case, Declared, Run
from gpufleet.engine.secrets import concealed
from gpufleet.engine.tokens import fresh_tokens, secrets_in, spent_tokens

UPDATE_UNCHECKED = warning_rule("update-unchecked", on=kinds.COMPONENTS, pools=True)(
    "gpufleet could not read the cluster or a value, or was told to go on without the state. So it "
    "skipped the checks and the predictions that need them.",
    "Remove the cause that the finding names, or read the preview's list of changes with care.",
)


class Judge(Protocol):
    """The verdict on the whole run, as far as one component needs it."""

    def may_start(self) -> Awaitable[bool]: ...

    async def stop_if_refused(self, case: Case) -> None: ...


def publish(run: Run, findings: Iterable[Finding], resource: pulumi.Resource | None) -> None:
    """Adds judged findings to the run, and prints the warnings. The refusal prints the errors."""
    for finding in run.findings.add(findings):
        if finding.severity is Severity.WARNING and not run.is_offline:
            pulumi.log.warn(str(finding), resource)


class Gate:
    """A component adds its checks while it is constructed, and they start once it is complete."""

    is_refused = False

    def __init__(self, case: Case, judge: Judge | None) -> None:
        """Prepares the checks. `judge` is None under Pulumi's own mocks, where none runs."""
        self.case, self._judge = case, judge
        self._checks: dict[Stage, list[Check]] = defaultdict(list)
        self._edits: dict[str, list[Edit]] = defaultdict(list)
        self._findings: list[Finding] = []
        self._waits: list[asyncio.Future[None]] = []
        if judge:
            self._is_complete: asyncio.Future[None] = asyncio.Future()
            self.checked = asyncio.ensure_future(self._start(judge))
            """Completes after the stage BEFORE, and `done` after DURING, even with errors."""
            self.done = asyncio.ensure_future(self._run_after(self.checked, Stage.DURING))

    def add(self, *checks: Check, stage: Stage = Stage.BEFORE) -> None:
        self._checks[stage] += checks

    def report(self, findings: Iterable[Finding]) -> None:
        """Holds a constructor's findings until the checks run, as a release may yet waive them."""
        if self._judge:
            self._findings += findings
            return
        for finding in self.case.judged(findings):
            pulumi.log.warn(str(finding), self.case.resource)

    def options(self) -> pulumi.ResourceOptions:
        """Returns the options that make the component, and so its children, wait for the checks."""
        gate: Any = [pulumi.Output.from_input(self._lets_component_in())] if self._judge else None
        ours = pulumi.ResourceOptions(depends_on=gate, transformations=[self._see_child])
        return pulumi.ResourceOptions.merge(self.case.opts, ours)

    def passed(self) -> list[Any]:
        """Returns the `depends_on` for a child that must wait for the stage DURING too."""
        return [pulumi.Output.from_input(self._opens_after(self.done))] if self._judge else []

    def wait_for(self, work: Callable[[], Awaitable[None]]) -> asyncio.Future[None]:
        """Starts `work` once the checks have passed. The update is not done until it succeeds."""

        async def once_checked() -> None:
            await self._opens_after(self.checked)
            await work()

        self._waits.append(asyncio.ensure_future(once_checked()))
        return self._waits[-1]

    async def protected_now(self, pool: str) -> list[Finding]:
        """Judges a pool again, for an edit that is made long after the checks have passed."""
        return await self._protection.stopped(it for it in self.case.impacts if it.pool == pool)

    def complete(self, after: Iterable[pulumi.Resource] | None) -> Any:
        """Starts the checks, and returns the component's record.

        The record resolves only once `after` is deployed, so a failed update keeps the old one.
        """
        if not self._judge:
            return None
        self._is_complete.set_result(None)
        case = self.case
        resources = [child.resource for child in case.children] if after is None else [*after]

        async def once_deployed() -> dict[str, Any]:
            await self.checked
            for resource in resources:
                await resource.urn.future()
            await asyncio.gather(*self._waits)
            own: dict[str, Any] = {"is_retained": case.is_retained}
            if not pulumi.runtime.is_dry_run() and await secrets_in(case):
                own[records.HAS_SECRETS] = True
            if case.renewals:
                own[records.RENEWALS] = case.renewals
            if spent := [*spent_tokens(case), *fresh_tokens(case)]:
                own[records.SPENT_TOKENS] = spent
            return dict(concealed({**case.record, **own, records.FORMAT: records.CURRENT_FORMAT}))

        # An Output would become one secret if any part of it is one.
        return asyncio.ensure_future(once_deployed())

    async def finish(self) -> None:
        """Runs the stage END. It may run again, if more of the program becomes known."""
        if self.done.done():
            await self._run_after(self.done, Stage.END)

    @cached_property
    def _protection(self) -> Protection:
        return Protection(self.case.run, self.case.state, self.case)

    async def _start(self, judge: Judge) -> None:
        environment = self.case.run.environment
        ended = [environment.ended] if environment and environment.ended else []
        either: list[asyncio.Future[Any]] = [self._is_complete, *ended]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if ended and not self._is_complete.done():
            unfinished = f"{self.case.name!r} failed in its constructor, and the program went on."
            raise ended[0].result() or pulumi.RunError(unfinished)
        await self.case.found
        self.is_refused = not await judge.may_start()
        if self.case.cluster and not self.is_refused:
            await self.case.cluster.find_route()
        await self._run_after(self.case.found, Stage.BEFORE)

    async def _run_after(self, earlier: Awaitable[None], stage: Stage) -> None:
        await earlier
        if self.is_refused:
            return
        case, impacts = self.case, []
        for check in self._checks[stage]:
            async for result in each(check(case)):
                if isinstance(result, Finding):
                    self._findings.append(result)
                elif isinstance(result, Impact):
                    impacts.append(result)
                    case.impacts.append(result)
                elif isinstance(result, Edit):
                    self._edits[f"{case.name}-{result.suffix}"].append(result)
                elif isinstance(result, dict):
                    case.record |= result
                else:
                    result()
        found, self._findings = self._findings, []
        found += await self._protection.stopped(impacts)
        if case.cluster and (reason := case.cluster.failure):
            message = f"gpufleet cannot check {case.name!r} against its cluster. {reason}"
            found.append(UPDATE_UNCHECKED.finding("kubeconfig", message))
        if case.kind not in kinds.RELEASES and case.run.environment and case.would_stop(found):
            await case.run.environment.wait_for_releases()  # One of them may waive the errors.
        found = case.judged(found)
        self.is_refused = bool(errors(found))
        # A message about a resource waits for it, and a refused component is never registered.
        publish(case.run, found, None if case.run.errors or self.is_refused else case.resource)

    async def _lets_component_in(self) -> Any:
        environment = self.case.run.environment
        if not (environment and await environment.registers_early):
            await self._opens_after(self.checked)

    async def _opens_after(self, checks: Awaitable[None]) -> Any:
        await checks
        if self._judge:
            await self._judge.stop_if_refused(self.case)

    def _see_child(
        self, args: pulumi.ResourceTransformationArgs
    ) -> pulumi.ResourceTransformationResult | None:
        case = self.case
        if args.resource is case.resource:
            return None
        # Older engines do not pass this option on to a component's children.
        retain = case.opts.retain_on_delete if args.opts.retain_on_delete is None else None
        more = pulumi.ResourceOptions(retain_on_delete=retain)
        if args.opts.parent is case.resource:
            case.children.append(Declared(args.resource, args.type_, args.name, args.props))
            is_kubernetes = args.type_.startswith(("kubernetes:", KUBERNETES_PROVIDER))
            # A plan shows the values that the checks have settled on, too.
            if (case.is_live and is_kubernetes) or (self._judge and args.type_ == HELM_RELEASE):
                more.transforms = [self.apply_edits]
                more.depends_on = [pulumi.Output.from_input(self._opens_after(self.checked))]
        if retain is None and not more.transforms:
            return None
        return pulumi.ResourceTransformationResult(args.props, args.opts.merge(more))

    async def apply_edits(
        self, args: pulumi.ResourceTransformArgs
    ) -> pulumi.ResourceTransformResult | None:
        """Applies the checks' edits to a child. Pulumi calls this as a transform."""
        if args.name not in self._edits:
            return None
        if args.type_ == HELM_RELEASE:
            declared = next(child for child in self.case.children if child.name == args.name)
            _restore_nulls(args, await resolved(declared.props["values"]))
        for edit in self._edits[args.name]:
            if pending := edit.change(args):
                await pending
        return pulumi.ResourceTransformResult(args.props, args.opts)


def _restore_nulls(args: pulumi.ResourceTransformArgs, declared_values: Any) -> None:
    """Puts back the nulls that the SDK drops in a transform. Each removes a chart's default."""
    if nulls := _nulls_in(declared_values):
        values, restore = cast(Any, args.props)["values"], partial(merge, nulls)
        restored = values.apply(restore) if isinstance(values, pulumi.Output) else restore(values)
        args.props = {**args.props, "values": restored}


def _nulls_in(values: Any) -> Values:
    items = values.items() if isinstance(values, Mapping) else ()
    found = {key: None if value is None else _nulls_in(value) for key, value in items}
    return {key: value for key, value in found.items() if value != {}}
