"""Writes a new project's files into a folder, all of them or none."""

import os
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpufleet.cli.outcome import CannotRun
from gpufleet.cli.projects import origin
from gpufleet.core import yaml_text
from gpufleet.core.text import listed, one_line

STACK = "dev"

# Pulumi reads these in place of the files that are written here, or beside them.
_OTHER_SPELLINGS = [
    f"{stem}.{extension}" for stem in ("Pulumi", f"Pulumi.{STACK}") for extension in ("yml", "json")
]
# Pulumi would give the config of a project with such a name to the provider of that name.
_PROVIDERS = ("aws", "azure", "eks", "gcp", "gpufleet", "kubernetes", "pulumi", "talos")
_MAX_NAME = 90
_IGNORED = (".venv/", "__pycache__/", "kubeconfig")


@dataclass(frozen=True)
class NewProject:
    description: str
    """One sentence, for Pulumi.yaml."""
    program: str
    """The text of `__main__.py`."""
    test: str
    """The text of `test_program.py`."""
    config: Mapping[str, Any]
    """The stack's config. A key without a namespace is the project's."""
    extras: Sequence[str] = ()
    comments: Mapping[str, str] = field(default_factory=dict)
    """By config key, the comment above it in the stack file."""


@dataclass(frozen=True)
class Written:
    name: str
    """The project's name."""
    files: Sequence[str]
    notes: Sequence[str]


def write(project: NewProject, folder: Path | None = None) -> Written:
    """Writes into the current folder by default. Raises CannotRun, and then has written nothing."""
    folder = folder or _current_folder()
    name, source = project_name(folder), origin.find(project.extras)
    runtime = {"name": "python", "options": {"toolchain": "pip", "virtualenv": ".venv"}}
    settings = {"name": name, "description": project.description, "runtime": runtime}
    texts = {
        "__main__.py": project.program,
        "test_program.py": project.test,
        "Pulumi.yaml": yaml_text.dump(settings),
        f"Pulumi.{STACK}.yaml": "".join(_stack_file(project, name)),
        "requirements.txt": f"{source.requirement}\npytest\n",
    }
    notes = [*source.notes]
    if outer := next((it for it in folder.parents if _is_project(it)), None):
        notes.append(f"This project is separate from the one around it, in {outer}.")
    if os.path.lexists(folder / ".gitignore"):
        notes.append(f"Your .gitignore is unchanged. Check that it lists {listed(_IGNORED)}.")
    else:
        texts[".gitignore"] = "".join(f"{pattern}\n" for pattern in _IGNORED)
    files = {**{path: text.encode() for path, text in texts.items()}, **source.files}
    if taken := [path for path in (*files, *_OTHER_SPELLINGS) if os.path.lexists(folder / path)]:
        raise CannotRun(
            f"This folder already has {listed(taken)}, so nothing was written.",
            "Run the command in an empty folder.",
        )
    _create(folder, files)
    return Written(name, [*files], notes)


def project_name(folder: Path) -> str:
    """Returns the folder's name, changed as little as Pulumi needs."""
    ascii_name = unicodedata.normalize("NFKD", folder.name).encode("ascii", "ignore").decode()
    name = re.sub(r"[^\w-]+", "-", ascii_name)[:_MAX_NAME].strip("-")
    return f"{name}-gpus" if name.lower() in _PROVIDERS else name or "gpus"


def _is_project(folder: Path) -> bool:
    return any(os.path.lexists(folder / name) for name in ("Pulumi.yaml", "Pulumi.yml"))


def _current_folder() -> Path:
    try:
        return Path.cwd()
    except OSError as error:
        raise CannotRun(f"The current folder cannot be used: {error.strerror}.") from None


def _stack_file(project: NewProject, name: str) -> Iterator[str]:
    yield "config:\n" if project.config else "config: {}\n"
    for key, value in project.config.items():
        if comment := project.comments.get(key):
            yield f"  # {one_line(comment)}\n"
        entry = yaml_text.dump({"config": {key if ":" in key else f"{name}:{key}": value}})
        # After a text that ends in blank lines, PyYAML would end the whole document.
        yield re.sub(r"(?m)^\.\.\.\n", "", entry.removeprefix("config:\n"))


def _create(folder: Path, files: Mapping[str, bytes]) -> None:
    path = folder
    try:
        with ExitStack() as undo:
            for name, content in files.items():
                path = folder / name
                if not path.parent.is_dir():
                    path.parent.mkdir()
                    undo.callback(_remove, path.parent)
                with path.open("xb") as file:
                    undo.callback(_remove, path)
                    file.write(content)
            undo.pop_all()
    except OSError as error:
        raise CannotRun(f"Cannot write {path}: {error.strerror}. Nothing was written.") from None


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.rmdir() if path.is_dir() else path.unlink()
