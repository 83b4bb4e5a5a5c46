"""Reads a Pulumi project and a stack's config as the Pulumi CLI would."""

import getpass
import hashlib
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import yaml

from gpufleet.core import yaml_text
from gpufleet.core.text import did_you_mean, listed
from gpufleet.core.values import SECRET, lookup

_EXTENSIONS = (".yaml", ".yml")


class BadProject(Exception):
    """Says why a project or a stack file cannot be read."""


class _Loader(yaml_text.Loader):
    """Refuses the YAML types that JSON lacks, because config reaches a program as JSON."""

    def refuse(self, node: yaml.Node) -> NoReturn:
        problem = f"config cannot hold a !!{node.tag.rpartition(':')[2]}; write it as plain text"
        raise yaml.constructor.ConstructorError(None, None, problem, node.start_mark)


for _kind in ("binary", "set", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_kind}", _Loader.refuse)


@dataclass(frozen=True)
class Project:
    file: Path
    settings: Mapping[str, Any]
    name: str
    main: Path
    stack_files: Mapping[str, Path]
    default_config: Mapping[str, Any]

    @classmethod
    def find(cls, start: Path) -> "Project":
        path, settings = project_file(start)
        if (runtime := runtime_of(settings)) != "python":
            raise BadProject(
                f"{path} is not a Python project: its runtime is {runtime!r}.\n"
                "`gpufleet plan` runs only Python. Run `pulumi preview` instead, which changes "
                "nothing and shows the same findings and effects."
            )
        stacks = path.parent / str(settings.get("stackConfigDir") or ".")
        declared = _config_in(settings, path).items()
        return cls(
            path,
            settings,
            str(settings.get("name")),
            path.parent / str(settings.get("main") or "."),
            {
                file.stem.removeprefix("Pulumi."): file
                for extension in _EXTENSIONS
                for file in sorted(stacks.glob(f"Pulumi.*{extension}"))
            },
            {
                key: item.get("value", item.get("default")) if isinstance(item, Mapping) else item
                for key, item in declared
            },
        )

    @property
    def program_folder(self) -> Path:
        return self.main if self.main.is_dir() else self.main.parent

    def default_stack(self) -> str:
        """Returns the stack that Pulumi has selected, or else the only one."""
        if selected := os.environ.get("PULUMI_STACK") or self._selected_stack():
            return selected
        if len(self.stack_files) == 1:
            return next(iter(self.stack_files))
        known = f"The stacks are: {listed(self.stack_files)}." if self.stack_files else ""
        example = next(iter(self.stack_files), "dev")
        raise BadProject(
            f"No stack is selected. Name one, as in `gpufleet plan {example}`. {known}".strip()
        )

    def _selected_stack(self) -> str | None:
        """Reads the choice of `pulumi stack select`. Newer CLIs keep one for each backend."""
        digest = hashlib.sha1(os.fsencode(self.file), usedforsecurity=False).hexdigest()
        backend = os.environ.get("PULUMI_BACKEND_URL") or lookup(self.settings, "backend.url")
        with suppress(OSError, ValueError, AttributeError, TypeError, KeyError, RuntimeError):
            # Pulumi takes the account's home folder, whatever $HOME says.
            home = os.environ.get("PULUMI_HOME") or f"~{getpass.getuser()}/.pulumi"
            file = Path(home).expanduser() / "workspaces" / f"{self.name}-{digest}-workspace.json"
            workspace = json.loads(file.read_bytes())
            by_backend = workspace.get("stacks") or {}
            chosen = [by_backend[backend]] if backend in by_backend else by_backend.values()
            # If the backends differ, only Pulumi's login says which one counts.
            (selected,) = {*chosen} or {workspace.get("stack")}
            return selected if isinstance(selected, str) else None
        return None

    def config(self, stack: str) -> tuple[dict[str, Any], list[str]]:
        """Returns a stack's config, with secrets as placeholders, and the keys that have one."""
        is_missing = self.stack_files and stack not in self.stack_files
        # A stack that has no config need not have a file.
        if is_missing and stack != (self._selected_stack() or "").rpartition("/")[2]:
            raise BadProject(
                f"There is no Pulumi.{stack}.yaml. {did_you_mean(stack, self.stack_files)}"
                f"The stacks are: {listed(self.stack_files)}."
            )
        path = self.stack_files.get(stack)
        own = _config_in(read_settings(path), path) if path else {}
        given = {
            key if ":" in key else f"{self.name}:{key}": value
            for key, value in (*self.default_config.items(), *own.items())
            if value is not None
        }
        config = {key: _without_secrets(value) for key, value in given.items()}
        collections = (key for key, value in given.items() if isinstance(value, Mapping | list))
        return config, [key for key in collections if config[key] != given[key]]


def project_file(start: Path) -> tuple[Path, dict[str, Any]]:
    """Finds the nearest Pulumi.yaml, and returns its path and its settings."""
    candidates = (d / f"Pulumi{ext}" for d in (start, *start.parents) for ext in _EXTENSIONS)
    path = next((candidate for candidate in candidates if candidate.is_file()), None)
    if path is None:
        raise BadProject("There is no Pulumi.yaml here. Run it in a Pulumi project's folder.")
    return path, read_settings(path)


def runtime_of(settings: Mapping[str, Any]) -> Any:
    return lookup(settings, "runtime.name", settings.get("runtime"))


def read_settings(path: Path) -> dict[str, Any]:
    try:
        text = yaml_text.read_text(path)
        document, *others = yaml_text.load_all(text, _Loader) or [None]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        cause = yaml_text.hint_for_error(text, line)
        raise BadProject(f"{path}:{line}: {error.problem}{cause}") from None
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise BadProject(f"{path} cannot be read: {error}") from None
    if others:
        raise BadProject(f"{path} must hold a single document, but has {1 + len(others)}.")
    if not isinstance(document, dict | None):
        raise BadProject(f"{path} must hold a mapping.")
    return document or {}


def _config_in(document: Mapping[str, Any], path: Path) -> dict[str, Any]:
    config = document.get("config") or {}
    if not isinstance(config, Mapping):
        raise BadProject(f"{path}: config must be a mapping.")
    return {str(key): value for key, value in config.items()}


def _without_secrets(value: Any) -> Any:
    if isinstance(value, Mapping):
        if value.keys() == {"secure"}:
            return SECRET
        return {key: _without_secrets(item) for key, item in value.items()}
    return [_without_secrets(item) for item in value] if isinstance(value, list) else value
