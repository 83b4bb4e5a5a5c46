import runpy

from gpufleet import testing
from support import ROOT
from support.identities import programs


def test_the_benchmarks_hand_written_program_declares_what_the_eks_stack_does():
    def declared(result):
        return {
            (r.type, r.name): None if r.type.startswith("pulumi:providers") else r.inputs
            for r in result.resources
            if r.custom
        }

    by_hand = testing.run(lambda: runpy.run_path(str(ROOT / "bench/hand_written.py")))
    assert declared(by_hand) == declared(programs()["eks"]())
