import runpy
from contextlib import nullcontext

from gpufleet import testing
from gpufleet.testing import unknowns
from gpufleet.testing.monitor import Monitor
from support import ROOT
from support.identities import programs


def test_the_benchmarks_hand_written_program_declares_what_the_eks_stack_does(monkeypatch):
    # It needs the made-up answers that otherwise only gpufleet's own components get.
    monkeypatch.setattr(Monitor, "_keep_what_is_known", lambda *_: None)
    monkeypatch.setattr(unknowns, "in_look_ups_and_config", nullcontext)

    def declared(result):
        return {
            (r.type, r.name): None if r.type.startswith("pulumi:providers") else r.inputs
            for r in result.resources
            if r.custom
        }

    by_hand = testing.run(lambda: runpy.run_path(str(ROOT / "bench/hand_written.py")))
    assert declared(by_hand) == declared(programs()["eks"]())
