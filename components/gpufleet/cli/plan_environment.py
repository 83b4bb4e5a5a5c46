"""Finds the virtual environment in which Pulumi would run a project, and moves `plan` into it."""

import os
import shlex
import subprocess
import sys
from argparse import Namespace
from contextlib import suppress
from pathlib import Path

from gpufleet.core.inputs.project import Project
from gpufleet.core.values import lookup

_HAS_MOVED = "GPUFLEET_PLAN_HAS_MOVED"
"""Set for the second process, so that it never starts a third."""
_PYTHON = "Scripts/python.exe" if os.name == "nt" else "bin/python"
_PROBE = "import importlib.util as it; raise SystemExit(not it.find_spec('gpufleet'))"
_SECONDS = 30


def move_into(project: Project, args: Namespace) -> None:
    """Hands the command to the project's own gpufleet, and then does not return.

    That is the version that `pulumi up` would use, and only its Python has the program's packages.
    """
    if os.environ.pop(_HAS_MOVED, None):
        return
    folder = _environment_of(project)
    if not folder or _is_ours(folder) or not _has_gpufleet(folder):
        return
    python = folder / _PYTHON
    # With -P, a file in the current folder cannot take the place of a package that gpufleet needs.
    command = [str(python), "-P", "-m", "gpufleet", "plan", *_arguments(args)]
    path = os.pathsep.join([str(python.parent), *os.get_exec_path()])
    env = {**os.environ, _HAS_MOVED: "1", "VIRTUAL_ENV": str(folder), "PATH": path}
    env.pop("PYTHONHOME", None)
    if os.name == "nt":  # There, `exec` would return to the shell at once.
        sys.exit(subprocess.call(command, env=env))
    os.execve(python, command, env)


def how_to_install(project: Project) -> list[str]:
    """Returns the lines that say how to get a package that the program lacks."""
    toolchain, folder = _toolchain_of(project), _environment_of(project)
    listing = "requirements.txt" if toolchain == "pip" else "pyproject.toml"
    lead = f"Make sure that {listing} lists it"
    if toolchain == "pip" and not _option(project, "virtualenv"):
        python = str(folder / _PYTHON) if folder else sys.executable
        file = str(project.program_folder / listing)
        command = shlex.join([python, "-m", "pip", "install", "-r", file])
    else:
        command = "pulumi install"
    if folder and not _is_ours(folder):
        state = "has no gpufleet" if (folder / _PYTHON).exists() else "does not exist yet"
        lead = f"The project's environment {folder} {state}. {lead} and gpufleet"
    return [f"{lead}, and run:", f"  {command}"]


def _arguments(args: Namespace) -> list[str]:
    """Spells the command again, in the form that every version of gpufleet takes."""
    options = {k: v for k, v in vars(args).items() if v and k not in ("command", "stack")}
    flags = ((f"--{name.replace('_', '-')}", value) for name, value in options.items())
    return [*(flag if it is True else f"{flag}={it}" for flag, it in flags), "--", args.stack]


def _option(project: Project, name: str) -> str:
    return str(lookup(project.settings, f"runtime.options.{name}") or "")


def _folder_with(name: str, project: Project) -> Path | None:
    start = project.program_folder.resolve()
    return next((it for it in (start, *start.parents) if (it / name).is_file()), None)


def _toolchain_of(project: Project) -> str:
    locked = (it for it in ("uv", "poetry") if _folder_with(f"{it}.lock", project))
    return _option(project, "toolchain") or next(locked, "pip")


def _environment_of(project: Project) -> Path | None:
    """Resolves the environment as Pulumi does. It may not exist yet."""
    toolchain = _toolchain_of(project)
    if toolchain == "poetry":
        return _poetrys_environment(project)
    if named := _option(project, "virtualenv"):
        return project.file.parent / named
    if toolchain == "uv":
        top = _folder_with("uv.lock", project) or _folder_with("pyproject.toml", project)
        return (top or project.program_folder) / (os.getenv("UV_PROJECT_ENVIRONMENT") or ".venv")
    return _activated_environment()


def _activated_environment() -> Path | None:
    return Path(named) if (named := os.getenv("VIRTUAL_ENV")) else None


def _poetrys_environment(project: Project) -> Path | None:
    # Poetry is slow to start, and would choose one of these.
    for folder in (_activated_environment(), project.program_folder / ".venv"):
        if folder and _is_ours(folder):
            return folder
    path = _output_of(["poetry", "env", "info", "--path"], project.program_folder)
    return Path(path) if path else None


def _is_ours(folder: Path) -> bool:
    return os.path.realpath(folder) == os.path.realpath(sys.prefix)


def _has_gpufleet(folder: Path) -> bool:
    return _output_of([str(folder / _PYTHON), "-P", "-c", _PROBE]) is not None


def _output_of(command: list[str], folder: Path | None = None) -> str | None:
    """Returns what a command prints, or None if it fails or is missing."""
    with suppress(OSError, ValueError, subprocess.SubprocessError):
        quiet = subprocess.DEVNULL  # Standard input may hold the file of `--against`.
        printed = subprocess.check_output(
            command, cwd=folder, stdin=quiet, stderr=quiet, timeout=_SECONDS
        )
        return os.fsdecode(printed).strip()
    return None
