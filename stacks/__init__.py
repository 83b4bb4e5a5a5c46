"""One short program for each kind of stack."""

from importlib import import_module
from pathlib import Path

import pulumi

from gpufleet.config import unknown_name

PROGRAMS = sorted(path.stem.replace("_", "-") for path in Path(__file__).parent.glob("[!_]*.py"))


def run() -> None:
    program = pulumi.Config().get("program") or pulumi.get_stack()
    if program not in PROGRAMS:
        raise unknown_name("program", program, "a program", PROGRAMS)
    import_module(f"stacks.{program.replace('-', '_')}").main()
