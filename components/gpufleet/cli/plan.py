"""`gpufleet plan`: runs the Pulumi project on mocks and shows what it decided."""

import argparse
import contextlib
import gc
import json
import os
import runpy
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pulumi

from gpufleet import testing
from gpufleet.cli import plan_files, plan_view
from gpufleet.cli.outcome import CannotRun, Outcome
from gpufleet.core import yaml_text
from gpufleet.core.deployed.reading import read_state
from gpufleet.core.inputs.project import BadProject, Project
from gpufleet.core.pools.pool import Pool

_MAX_DEPLOYED_MIB = 200
_MAX_DEPLOYED_DEPTH = yaml_text.MAX_DEPTH + 20  # The state wraps the deepest values in a few more.


def run(args: argparse.Namespace) -> Outcome:
    try:
        project, stack = Project.find(Path.cwd()), args.stack.rpartition("/")[2]
        against = _read_deployed(args.against, (stack, project.name)) if args.against else None
        with _no_garbage_collection(), _ending_at_ctrl_c():
            result = _run_program(project, stack, against)
    except BadProject as reason:
        raise CannotRun(*str(reason).split("\n")) from None
    pools = _pools(result)
    written = plan_files.write(result, args.out) if args.out else []
    resources = [{"type": r.type, "name": r.name, "inputs": r.inputs} for r in result.resources]
    fields: dict[str, Any] = {"values": result.values, "pools": pools, "resources": resources}
    fields |= {"outputs": result.outputs, "notes": result.report.notes}
    fields |= {"components": result.components, "impact": [it.as_json() for it in result.impact]}
    return Outcome(result.findings, fields, lambda: plan_view.show(result, pools, written, args))


def _read_deployed(path: Path, stack: tuple[str, str]) -> Any:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_DEPLOYED_MIB * 2**20 + 1)
        if len(content) > _MAX_DEPLOYED_MIB * 2**20:
            raise ValueError(f"It is larger than {_MAX_DEPLOYED_MIB} MiB.")
        document = json.loads(content)
        _check_depth(document)
        read_state(document, stack)
    except OSError as error:
        raise CannotRun(f"--against: {path} cannot be read: {error.strerror}.") from None
    except (json.JSONDecodeError, UnicodeError, RecursionError) as error:
        raise CannotRun(f"--against: {path} is not JSON: {error}") from None
    except ValueError as error:
        raise CannotRun(f"--against: {path} cannot be used. {error}") from None
    return document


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
    signal.signal(signal.SIGINT, lambda number, _: os._exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def _run_program(project: Project, stack: str, against: Any) -> testing.Result:
    config, secret_keys = project.config(stack)
    folder = project.main if project.main.is_dir() else project.main.parent
    try:
        sys.path.insert(0, str(folder))
        with contextlib.chdir(folder), contextlib.redirect_stdout(sys.stderr):
            return testing.run(
                lambda: runpy.run_path(str(project.main), run_name="__main__"),
                config=config,
                secret_keys=secret_keys,
                project=project.name,
                stack=stack,
                raise_on_refusal=False,
                against=against,
            )
    except pulumi.RunError as error:
        raise CannotRun(*str(error).split("\n")) from None
    except (Exception, SystemExit) as error:
        ours = (str(Path(__file__).parents[1]), sys.prefix)
        frames = traceback.extract_tb(error.__traceback__)
        in_project = (frame for frame in frames if folder in Path(frame.filename).parents)
        own = [frame for frame in in_project if not frame.filename.startswith(ours)]
        where = f" at {own[-1].filename}:{own[-1].lineno}" if own else ""
        reason = f"The program failed{where}: {type(error).__name__}: {error}"
        raise CannotRun(*reason.split("\n")) from None


def _pools(result: testing.Result) -> list[dict[str, Any]]:
    pools: dict[Pool, Any] = {pool: pool.as_json() for pool in result.pools}
    for release in result.report.releases:
        for pool in release.pools:
            pools[pool]["owners"] |= {k.value: v.value for k, v in release.takes_over.items()}
    for pool in result.report.unserved:
        pools[pool]["owners"] |= {layer.value: plan_view.NOBODY for layer in pool.released_layers}
    return list(pools.values())
