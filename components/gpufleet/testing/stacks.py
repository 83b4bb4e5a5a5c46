"""Runs a whole project on mocks, with the config of one of its stacks."""

import contextlib
import runpy
import sys
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pulumi

from gpufleet import testing
from gpufleet.core.inputs.project import Project
from gpufleet.engine import sdk

__all__ = ["run_stack"]


def run_stack(
    folder: Path | str, stack: str, *, mocks: pulumi.runtime.Mocks | None = None
) -> testing.Result:
    """Runs the project in `folder`, and raises `Refused` if gpufleet refuses it.

    It needs no passphrase, because the program gets a placeholder for each secret in the config.
    """
    return run_project(Project.find(Path(folder).resolve()), stack, mocks=mocks)


def run_project(project: Project, qualified_stack: str, **options: Any) -> testing.Result:
    """Internal. `options` are those of `testing.run`."""
    *owners, stack = qualified_stack.split("/")
    config, secret_keys = project.config(stack)
    home = project.program_folder.resolve()
    with contextlib.chdir(home), _importing_afresh_from(home), warnings.catch_warnings():
        # These SDKs warn about their own old names as they load, which no user can mend.
        warnings.filterwarnings("ignore", category=DeprecationWarning, module="pulumi_(aws|azure)")
        return testing.run(
            partial(_execute, project),
            config=config,
            secret_keys=secret_keys,
            project=project.name,
            stack=stack,
            organization=owners[0] if owners else "organization",
            **options,
        )


@contextlib.contextmanager
def _importing_afresh_from(home: Path) -> Iterator[None]:
    """Forgets the program's modules afterwards, since importing one may declare resources."""
    earlier = {*sys.modules}
    try:
        with patch.object(sys, "path", [str(home), *sys.path]):
            yield
    finally:
        for name in sys.modules.keys() - earlier:
            file = Path(getattr(sys.modules[name], "__dict__", {}).get("__file__") or "/")
            # This spares the modules of a virtual environment that is inside the folder.
            own = home.joinpath(*name.split("."))
            if file in (own.with_suffix(".py"), own / "__init__.py"):
                del sys.modules[name]


def _execute(project: Project) -> None:
    sdk.set_root_directory(str(project.file.parent))
    try:
        runpy.run_path(str(project.main), run_name="__main__")
    except SystemExit as end:
        if end.code:  # For Pulumi too, `sys.exit(main())` is an ordinary end.
            raise
