"""Reads a Pulumi project and a stack's config as the Pulumi CLI would."""

from collections.abc import Mapping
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
    name: str
    main: Path
    stack_files: Mapping[str, Path]
    default_config: Mapping[str, Any]

    @classmethod
    def find(cls, start: Path) -> "Project":
        path, settings = project_file(start)
        if runtime_of(settings) != "python":
            raise BadProject(f"{path} is not a Python project.")
        stacks = path.parent / str(settings.get("stackConfigDir") or ".")
        declared = _config_in(settings, path).items()
        return cls(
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

    def config(self, stack: str) -> tuple[dict[str, Any], list[str]]:
        """Returns a stack's config, with secrets as placeholders, and the keys that have one."""
        if self.stack_files and stack not in self.stack_files:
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
