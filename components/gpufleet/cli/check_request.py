"""Turns the options of `gpufleet check` into what is to be checked, and for which pools."""

import argparse
import os
import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from gpufleet.cli.outcome import CannotRun, checked_waivers
from gpufleet.core import kinds
from gpufleet.core.findings import Problems
from gpufleet.core.helm_yaml import Place
from gpufleet.core.inputs.files import (
    STDIN,
    Files,
    Outside,
    folders_above,
    is_file,
    is_folder,
    repository_of,
)
from gpufleet.core.inputs.helm_options import SET_OPTIONS
from gpufleet.core.inputs.pool_facts import Assignment, CheckedPool, StatedPool, read_pool
from gpufleet.core.inputs.recognition import is_our_chart
from gpufleet.core.inputs.release import Release, Remark
from gpufleet.core.versions import minor_of
from gpufleet.core.yaml_text import MAX_BYTES

if TYPE_CHECKING:
    from gpufleet.core.inputs.config_file import Config

_CONFIG_NAMES = ("gpufleet.yaml", ".gpufleet.yaml")
_HELM_COMMANDS = ("install", "upgrade", "template")


class Request(NamedTuple):
    args: argparse.Namespace
    """The command line, for the options that need no parsing."""
    paths: Sequence[str]
    files: Files
    settings: Mapping[str, Sequence[str]]
    """The texts that each of Helm's `--set` options was given."""
    release_name: str | None
    pool: CheckedPool | None
    waive: Sequence[str]
    config: "Config | None"
    remarks: Sequence[Remark]

    def is_ignored(self, path: str) -> bool:
        return bool(self.config and self.config.is_ignored(path))

    def assignment(self, release: Release) -> Assignment:
        """Chooses a release's pools and waivers. A pool on the command line overrides the file."""
        pools, waive, version = self.config.assignment(release) if self.config else ([], [], None)
        return Assignment([self.pool] if self.pool else pools, [*self.waive, *waive], version)


def read_request(args: argparse.Namespace) -> Request:
    release_name, paths, umbrella = _without_helm_command(args.files)
    paths += (p for text in args.values for p in ([text] if is_file(text) else text.split(",")))
    settings = {option: getattr(args, option[2:].replace("-", "_")) for option in SET_OPTIONS}
    if not (paths or umbrella or release_name is not None or any(settings.values())):
        paths = ["-"]
    paths = [*umbrella, *(STDIN if path == "-" else path for path in paths)]
    config, remarks = _config(args, paths[0] if paths else STDIN)
    pool = _pool(args, config, remarks)
    waive = checked_waivers(args.waive, kinds.CHECK)
    stdin = sys.stdin.buffer.read(MAX_BYTES + 1) if STDIN in paths and sys.stdin else b""
    name = release_name or None
    return Request(args, paths, Files(stdin), settings, name, pool, waive, config, remarks)


def _without_helm_command(words: list[str]) -> tuple[str | None, list[str], list[str]]:
    """Splits a pasted `helm install NAME CHART` into the name, other paths and a Chart.yaml."""
    starts = (
        i for i, word in enumerate(words[:-1]) if word == "helm" and words[i + 1] in _HELM_COMMANDS
    )
    if (start := next(starts, None)) is None:
        return None, list(words), []
    own = words[start + 2 :]
    if len(own) not in (1, 2):
        raise CannotRun(f"helm {words[start + 1]} takes a release's name and a chart.")
    if is_our_chart(own[-1]) and not is_file(f"{own[-1]}/Chart.yaml"):
        umbrella = []
    elif is_file(chart_file := os.path.normpath(f"{own[-1]}/Chart.yaml")):
        umbrella = [chart_file]
    else:
        raise CannotRun(f"The Helm command installs {own[-1]}, which is not the operator's chart.")
    return own[0] if len(own) == 2 else "", words[:start], umbrella


def _config(args: argparse.Namespace, first: str) -> tuple["Config | None", list[Remark]]:
    """Returns the config file's contents, or else a remark on why it was not read."""
    file = args.config or _nearest_config(first)
    if not file:
        return None, []
    files = Files()
    files.allow_beside(_file_in(first))
    if not (args.config or files.is_inside(file)):
        message = f"{Outside(file)} To use it, name it with --config."
        return None, [Remark(Place(file), message, is_warning=True)]
    # Most runs have no config file, and need not load the library for its patterns.
    module = import_module("gpufleet.core.inputs.config_file")
    try:
        config: Config = module.read_config(file, files)
    except module.BadConfig as mistakes:
        raise CannotRun(*mistakes.args) from None
    return config, []


def _file_in(path: str) -> str:
    return f"{path}/file" if is_folder(path) else path


def _nearest_config(path: str) -> str | None:
    """Looks in a folder that is given, and then above it as far as the top of its repository."""
    start = _file_in(path)
    top = repository_of(start)
    for folder in folders_above(start):
        for file in (f"{folder}/{name}" for name in _CONFIG_NAMES):
            # A values file that the user names may be called gpufleet.yaml too.
            if is_file(file) and os.path.realpath(file) != os.path.realpath(path):
                return os.path.relpath(file)
        if folder == top:
            break
    return None


def _pool(
    args: argparse.Namespace, config: "Config | None", remarks: Sequence[Remark]
) -> CheckedPool | None:
    problems, pool = Problems("check"), None
    stated = {name: getattr(args, name) for name in StatedPool._fields}
    if args.platform is not None:
        pool = read_pool(StatedPool(**stated), problems)
    elif not (config and config.pools):
        problems.add("platform", "It is required,", "unless gpufleet.yaml describes the pools.")
    elif given := next((name for name, value in stated.items() if value), None):
        fix = f"Add --platform, or state it for the pools in {config.file}."
        problems.add(given, "It describes the pool of --platform.", fix)
    if args.chart_version is not None and not minor_of(args.chart_version):
        message = f"{args.chart_version!r} is not a version."
        problems.add("chart-version", message, "Write it as v26.7.0.")
    names = config.pools if config and not pool else {}
    for waiver in (w for w in args.waive if ":" in w and w.partition(":")[2] not in names):
        message = f"{waiver!r} names a pool that this run does not have."
        problems.add("waive", message, "For the pool of --platform, give the rule alone.")
    if problems.findings:
        lines = (f"{_option_of(f.key)}: {f.message} {f.fix}" for f in problems.findings)
        raise CannotRun(*lines, *(remark.message for remark in remarks))
    return pool


def _option_of(field: str) -> str:
    return "--" + {"taints": "taint", "labels": "label"}.get(field, field).replace("_", "-")
