"""`gpufleet completion`: prints a shell's script, and supplies the words that it completes."""

import argparse
from contextlib import suppress
from pathlib import Path
from typing import Any

import argcomplete

from gpufleet.cli.outcome import Outcome
from gpufleet.cli.projects.kinds import KINDS
from gpufleet.cli.rule_page import rule_texts
from gpufleet.core.catalog.gpus import GPUS
from gpufleet.core.catalog.platforms import PLATFORMS
from gpufleet.core.inputs.project import BadProject, Project


def run(args: argparse.Namespace) -> Outcome:
    script = argcomplete.shellcode(["gpufleet"], shell=args.shell)
    return Outcome([], {"script": script}, lambda: print(script))


def complete(parser: argparse.ArgumentParser) -> None:
    """Answers the shell's request, and ends the process."""
    words: Any = _words  # The library calls any function, but its annotation asks for a class.
    argcomplete.autocomplete(parser, default_completer=words, always_complete_options=False)


def _words(action: argparse.Action, **_: object) -> list[str]:
    """Returns what may stand for an argument. Given nothing, the shell offers files."""
    match action.dest:
        case "rule" | "waive":
            return [*rule_texts()]
        case "kind":
            return [*KINDS]
        case "platform":
            return [*PLATFORMS]
        case "gpu":
            return [*GPUS]
        case "stack":
            with suppress(BadProject):
                return [*Project.find(Path.cwd()).stack_files]
    return []
