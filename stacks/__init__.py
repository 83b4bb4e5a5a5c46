"""One short program for each kind of stack."""

from importlib import import_module

import pulumi

from gpufleet.base.errors import without_traceback
from gpufleet.core.findings import Problems

PROGRAMS = (
    "claudie",
    "eks",
    "eks-karpenter",
    "existing",
    "gcp-spot",
    "kubevirt-vgpu",
    "openshift",
    "rancher",
    "talos",
    "talos-kubevirt",
)


@without_traceback()
def run() -> None:
    program = pulumi.Config().get("program") or pulumi.get_stack()
    if program not in PROGRAMS:
        problems = Problems(f"Stack {pulumi.get_stack()!r}")
        problems.add_unknown("program", program, "a program", PROGRAMS)
        raise problems.refusal()
    import_module(f"stacks.{program.replace('-', '_')}").main()
