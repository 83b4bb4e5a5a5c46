"""`make demo`: runs `pulumi up` in the sandbox, then schedules a GPU pod on each pool."""

import argparse
import os
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from gpufleet.cli import display
from gpufleet.core.inputs.project import BadProject
from gpufleet.migration.stages import Stage
from sandbox import kept, tools
from sandbox.rehearsal import ROOT, Rehearsal, rehearsal, stack_config
from sandbox.rig import Stack

_STARTED = time.monotonic()


def _step(title: str) -> None:
    display.line(f"\n[{time.monotonic() - _STARTED:3.0f}s] {title}", "bold")


def _say_what_is_simulated(stack: Stack) -> None:
    real = ["Pulumi", "etcd", "the API server", "the controller manager", "the scheduler", "Helm"]
    provisioner = {
        "claudie": ["Claudie"],
        "eks-karpenter": ["Karpenter"],
        "openshift": ["OLM"],
    }.get(stack.config.get("gpufleet:program", ""), [])
    simulated = ["the cloud", *provisioner, "the nodes and their GPUs (no container runs)"]
    (real if stack.rig.real_provider else simulated).append("Pulumi's Kubernetes provider")
    variable = (
        "GPUFLEET_PLUGIN_CHART"
        if stack.config.get("gpufleet:program") == "talos"
        else "GPUFLEET_CHART"
    )
    (real if os.environ.get(variable) else simulated).append("NVIDIA's chart")
    display.line(f"Real: {', '.join(real)}.")
    display.line(f"Simulated: {', '.join(simulated)}.")


def _walk_through_the_stages(staged: Rehearsal) -> None:
    stack = staged.stack
    for pool, needs in stack.outputs()["pools"].items():
        staged.make_existing_node(pool, needs)
    for stage in list(Stage)[Stage(stack.config["gpufleet:stage"]).number + 1 :]:
        _step(f"pulumi up, with stage set to {stage}")
        stack.configure({**stack.config, "gpufleet:stage": stage.value})
        stack.up(show=True)


@contextmanager
def _deployed(name: str) -> Iterator[Stack]:
    stack_config(name)  # A misspelt stack should fail before anything is downloaded.
    _step("Checking the tools")
    tools.installed()
    _step("Starting a Kubernetes control plane on loopback")
    with rehearsal(name) as staged:
        stack = staged.stack
        _say_what_is_simulated(stack)
        _step(f"pulumi up --stack {name}")
        stack.up(show=True)
        if "gpufleet:stage" in stack.config:
            _walk_through_the_stages(staged)
        _step("Scheduling a GPU pod on each pool, with the exported selector and tolerations")
        for pool, needs in stack.outputs()["pools"].items():
            node = staged.place_pod(pool, needs)
            taints = ", ".join(taint["key"] for taint in node["spec"].get("taints", [])) or "none"
            display.line(
                f"pod on-{pool} wants 1 {needs.get('resource_name', 'GPU by a claim')}: "
                f"the scheduler chose {node['metadata']['name']} (taints: {taints})",
                "green",
            )
        yield stack


def _run_and_clean_up(name: str) -> None:
    with _deployed(name) as stack:
        if "gpufleet:claudie" in stack.config:
            _step("pulumi state unprotect, since a Claudie cluster is protected by default")
            stack.pulumi("state", "unprotect", "--all", "--yes", show=True)
        _step("pulumi destroy")
        stack.destroy(show=True)
    _step("Done. The sandbox is gone.")


def _run_and_keep(name: str) -> None:
    with kept.registered(), _deployed(name) as stack:
        env = {**stack.rig.env, "KUBECONFIG": str(stack.rig.cluster.kubeconfig)}
        shell = stack.folder / "shell"
        assignments = shlex.join(f"{key}={value}" for key, value in env.items())
        shell.write_text(
            f"#!/bin/sh\ncd {shlex.quote(str(stack.folder))}\n"
            f'exec env -i TERM="$TERM" {assignments} "${{@:-sh}}"\n'
        )
        shell.chmod(0o700)
        _step("The sandbox is still running.")
        display.line(f"Open a shell with kubectl, helm, pulumi and gpufleet: {shell}", wrap=False)
        display.line("Stop it and delete its files: make stop")
        kept.detach_and_wait()


def _start_kept(name: str) -> int:
    """Runs the demo in a process that outlives this one, relaying its output until it is ready."""
    command = [sys.executable, "-m", "sandbox.demo", name, "--serve"]
    child = subprocess.Popen(
        command,
        cwd=ROOT,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )
    try:
        for line in child.stdout or ():
            print(line, end="", flush=True)
    except BaseException:
        child.terminate()
        child.wait()
        raise
    return 0 if kept.pid() == child.pid else child.wait()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stack")
    parser.add_argument("--keep", action="store_true", help="leave the sandbox running")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        if args.keep:
            return _start_kept(args.stack)
        (_run_and_keep if args.serve else _run_and_clean_up)(args.stack)
    except (tools.SandboxError, BadProject) as error:
        display.line(error, "bold red", wrap=False)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
