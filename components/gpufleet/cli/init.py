"""`gpufleet init`: writes a project of the user's own into the current folder."""

import argparse

from gpufleet.cli import display
from gpufleet.cli.outcome import CannotRun, Outcome
from gpufleet.cli.projects import next_steps, writer
from gpufleet.cli.projects.kinds import KINDS, project_of
from gpufleet.core.text import did_you_mean, listed

_FILL_IN = (
    f"In the `config set` commands, give your own values; Pulumi.{writer.STACK}.yaml explains each."
)
_BY_OTHER_NAMES = {
    "aws": "eks",
    "azure": "aks",
    "gcp": "gcp-spot",
    "gke": "gcp-spot",
    "ibm": "openshift",
    **dict.fromkeys(("k3s", "rke", "rke2"), "rancher"),
    **dict.fromkeys(("k0s", "kubeadm", "microk8s"), "existing"),
}


def run(args: argparse.Namespace) -> Outcome:
    if args.kind is None:
        return Outcome([], {"kinds": {name: it.summary for name, it in KINDS.items()}}, _list_kinds)
    if args.kind not in KINDS:
        hint = did_you_mean(_BY_OTHER_NAMES.get(args.kind.lower(), args.kind), KINDS)
        raise CannotRun(f"There is no kind {args.kind!r}. {hint}The kinds are: {listed(KINDS)}.")
    kind = KINDS[args.kind]
    written = writer.write(project_of(args.kind))
    configuring = [f"pulumi config set {it.key} {it.value}" for it in kind.settings]
    return next_steps.outcome(written, configuring, f"{kind.advice} {_FILL_IN}")


def _list_kinds() -> None:
    rows = ([name, kind.summary] for name, kind in KINDS.items())
    display.table("The kinds of project", ["kind", "what it deploys"], rows)
    display.line("To write one, run this in an empty folder:")
    display.command("gpufleet init KIND")
