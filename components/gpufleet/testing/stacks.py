"""Runs a whole project on mocks, with the config of one of its stacks."""

import contextlib
import runpy
import sys
import warnings
from pathlib import Path
from unittest.mock import patch

import pulumi

from gpufleet import testing
from gpufleet.core.inputs.project import Project

__all__ = ["run_stack"]


def run_stack(
    folder: Path | str, stack: str, *, mocks: pulumi.runtime.Mocks | None = None
) -> testing.Result:
    """Runs the project in `folder`, and raises `Refused` if gpufleet refuses it.

    It needs no passphrase, because the program gets a placeholder for each secret in the config.
    """
    project = Project.find(Path(folder).resolve())
    config, secret_keys = project.config(stack)
    home = project.program_folder
    imports_from_home = patch.object(sys, "path", [str(home), *sys.path])
    with contextlib.chdir(home), imports_from_home, warnings.catch_warnings():
        # These SDKs warn about their own old names as they load, which no user can mend.
        warnings.filterwarnings("ignore", category=DeprecationWarning, module="pulumi_(aws|azure)")
        return testing.run(
            lambda: runpy.run_path(str(project.main), run_name="__main__"),
            config=config,
            secret_keys=secret_keys,
            project=project.name,
            stack=stack,
            mocks=mocks,
        )
