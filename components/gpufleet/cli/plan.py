"""`gpufleet plan`: runs the Pulumi project on mocks and shows what it decided."""

import argparse
import contextlib
import gc
import json
import os
import signal
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gpufleet import testing
from gpufleet.cli import display, plan_environment, plan_failure, plan_files, plan_view
from gpufleet.cli.outcome import CannotRun, Outcome
from gpufleet.core import yaml_text
from gpufleet.core.deployed.reading import read_state
from gpufleet.core.deployed.state import State
from gpufleet.core.inputs.project import BadProject, Project
from gpufleet.core.pools.pool import Pool
from gpufleet.core.values import NOT_LOOKED_UP
from gpufleet.testing.stacks import run_project

_MAX_DEPLOYED_MIB = 200
_MAX_DEPLOYED_DEPTH = yaml_text.MAX_DEPTH + 20  # The state wraps the deepest values in a few more.
_STDERR = 2
_SHOW_CURSOR = b"\x1b[?25h\n"


def run(args: argparse.Namespace) -> Outcome:
    try:
        project = Project.find(Path.cwd())
        args.stack = args.stack or project.default_stack()
        plan_environment.move_into(project, args)
        names = (args.stack.rpartition("/")[2], project.name)
        against, deployed = _read_deployed(args.against, names) if args.against else (None, State())
        with _no_garbage_collection(), _ending_at_ctrl_c(), display.progress("Running the program"):
            result = _run_program(project, args.stack, against)
    except BadProject as reason:
        raise CannotRun(*str(reason).split("\n")) from None
    _check_it_can_be_judged(result, deployed)
    pools = _pools(result)
    written = plan_files.write(result, args.out) if args.out else []
    resources = [{"type": r.type, "name": r.name, "inputs": r.inputs} for r in result.resources]
    fields: dict[str, Any] = {"values": result.values, "pools": pools, "resources": resources}
    fields |= {"outputs": result.outputs, "notes": result.report.notes}
    fields |= {"components": result.components, "impact": [it.as_json() for it in result.impact]}
    return Outcome(result.findings, fields, lambda: plan_view.show(result, pools, written, args))


def _read_deployed(path: Path, stack: tuple[str, str]) -> tuple[Any, State]:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_DEPLOYED_MIB * 2**20 + 1)
        if len(content) > _MAX_DEPLOYED_MIB * 2**20:
            raise ValueError(f"It is larger than {_MAX_DEPLOYED_MIB} MiB.")
        document = json.loads(content)
        _check_depth(document)
        return document, read_state(document, stack)
    except OSError as error:
        raise CannotRun(f"--against: {path} cannot be read: {error.strerror}.") from None
    except (json.JSONDecodeError, UnicodeError, RecursionError) as error:
        raise CannotRun(f"--against: {path} is not JSON: {error}") from None
    except ValueError as error:
        raise CannotRun(f"--against: {path} cannot be used. {error}") from None


def _check_depth(document: Any) -> None:
    """Refuses JSON that is nested deeper than the code that compares it can follow."""
    level = [document] if isinstance(document, dict | list) else []
    for _ in range(_MAX_DEPLOYED_DEPTH):
        within = (it.values() if isinstance(it, dict) else it for it in level)
        level = [it for items in within for it in items if isinstance(it, dict | list)]
    if level:
        raise ValueError(f"It is nested more than {_MAX_DEPLOYED_DEPTH} deep.")


@contextlib.contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """Pauses the garbage collector, which would walk a cloud SDK's many objects again and again."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextlib.contextmanager
def _ending_at_ctrl_c() -> Iterator[None]:
    """Makes Ctrl-C end the process at once, which is safe because nothing has been written yet.

    Asyncio would hold the interrupt until the program yields, and Pulumi then waits for the rest.
    """
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, _end_at_once)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def _end_at_once(number: int, _: object) -> None:
    if os.isatty(_STDERR):
        os.write(_STDERR, _SHOW_CURSOR)  # The spinner has hidden it.
    os._exit(128 + number)


def _run_program(project: Project, stack: str, against: Any) -> testing.Result:
    try:
        with contextlib.redirect_stdout(sys.stderr), plan_failure.noting_applies():
            return run_project(project, stack, raise_on_refusal=False, against=against)
    except BadProject:
        raise
    except (Exception, SystemExit) as error:
        raise CannotRun(*plan_failure.explained(error, project, stack)) from None


def _check_it_can_be_judged(result: testing.Result, deployed: State) -> None:
    if not (result.report.cases or result.errors or deployed.components):
        raise CannotRun(
            "The program declares no gpufleet component, so there is nothing to plan.",
            "Add one, such as EksGpuNodePool or GpuOperatorRelease. Declare it outside any "
            "`apply`, because a plan does not call an `apply` whose value is unknown.",
        )
    if result.report.has_unread_pools and not result.pools:
        raise CannotRun(
            "All the program's pools are another stack's, which a plan cannot read.",
            "Run `pulumi preview`, which reads them.",
        )
    # A stand-in must not be reported as the user's mistake, or as a pool's new name.
    doubts = [f"{it.key}: {it.message}" for it in result.errors if NOT_LOOKED_UP in str(it)]
    if deployed.components and not deployed.is_simulated:
        named = (pool.name for pool in result.pools if NOT_LOOKED_UP in pool.name)
        doubts = [f"Pool {it!r} cannot be matched with a deployed one." for it in named] or doubts
    if doubts:
        raise CannotRun(
            f"The plan depends on a value that only the cloud knows. {doubts[0]}",
            "Run `pulumi preview`, which looks it up, or put the value in the stack's config.",
        )


def _pools(result: testing.Result) -> list[dict[str, Any]]:
    pools: dict[Pool, Any] = {pool: pool.as_json() for pool in result.pools}
    for release in result.report.releases:
        for pool in release.pools:
            pools[pool]["owners"] |= {k.value: v.value for k, v in release.takes_over.items()}
    for pool in result.report.unserved:
        pools[pool]["owners"] |= {layer.value: plan_view.NOBODY for layer in pool.released_layers}
    return list(pools.values())
