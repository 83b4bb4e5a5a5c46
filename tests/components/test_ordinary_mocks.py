"""Every component under the mocks that Pulumi's own guide has people write. They know nothing."""

import json
import subprocess
import sys

import pytest

import gpufleet
from gpufleet.core.inputs.project import Project
from support import ROOT, STACKS
from support.identities import VARIANTS

PROGRAM = """
import contextvars, json, runpy, sys
import pulumi

class Mocks(pulumi.runtime.Mocks):
    def new_resource(self, args):
        types.add(args.typ)
        return [f"{args.name}_id", args.inputs]

    def call(self, args):
        return {}

@pulumi.runtime.test
def program():
    runpy.run_path("__main__.py")

def run(name, config):
    print(f"Running {name}", file=sys.stderr)
    pulumi.runtime.set_mocks(Mocks(), "gpufleet", name, preview=sys.argv[1] == "True")
    as_text = {k: v if isinstance(v, str) else json.dumps(v) for k, v in config.items()}
    pulumi.runtime.set_all_config(as_text)
    program()

types = set()
for name, config in json.load(sys.stdin):
    contextvars.Context().run(run, name, config)
print(*types)
"""


@pytest.mark.parametrize("is_preview", [False, True])
def test_every_stack_runs_and_so_does_every_component(is_preview):
    cases = [*((name, {}) for name in STACKS), *VARIANTS.items()]
    configs = [(name, Project.find(ROOT).config(name)[0] | more) for name, more in cases]
    # Pulumi's own mocks are global, so they get a process to themselves.
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM, str(is_preview)],
        input=json.dumps(configs),
        cwd=ROOT,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    public = (getattr(gpufleet, name) for name in gpufleet.__all__)
    components = {
        f"gpufleet:index:{it.__name__}" for it in public if hasattr(it, "register_outputs")
    }
    assert components <= set(done.stdout.split())
