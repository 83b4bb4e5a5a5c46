"""Every component under the mocks that Pulumi's own guide to unit tests has people write."""

import contextvars
import json
import runpy

import pulumi
import pytest

from gpufleet.core.inputs.project import Project
from identities import VARIANTS
from support import ROOT, STACKS


class OrdinaryMocks(pulumi.runtime.Mocks):
    def __init__(self):
        self.types = set()

    def new_resource(self, args):
        self.types.add(args.typ)
        return [f"{args.name}_id", args.inputs]

    def call(self, args):
        return {}


def types_declared_by(program, config=None, *, preview=False):
    mocks = OrdinaryMocks()

    def run():
        as_text = {k: v if isinstance(v, str) else json.dumps(v) for k, v in (config or {}).items()}
        pulumi.runtime.set_all_config(as_text)
        pulumi.runtime.set_mocks(mocks, "gpufleet", preview=preview)
        pulumi.runtime.test(program)()

    contextvars.Context().run(run)
    return mocks.types


@pytest.mark.parametrize("preview", [False, True])
@pytest.mark.parametrize(("name", "more"), [*((name, {}) for name in STACKS), *VARIANTS.items()])
def test_every_stack_runs(name, more, preview, monkeypatch):
    monkeypatch.chdir(ROOT)
    config = Project.find(ROOT).config(name)[0] | more

    def program():
        runpy.run_path("__main__.py")

    assert any(
        it.startswith("kubernetes:") for it in types_declared_by(program, config, preview=preview)
    )
