"""Programs that the sandbox tests deploy and then edit, and what they watch for survival."""

import json
import os
import re
import shutil
import signal
import textwrap
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from sandbox import real_provider
from sandbox.rig import running_rig
from sandbox.tools import SandboxError

KINDS = {
    "Namespace": "/api/v1/namespaces",
    "ClusterPolicy": "/apis/nvidia.com/v1/clusterpolicies",
    "NVIDIADriver": "/apis/nvidia.com/v1alpha1/nvidiadrivers",
    "NodePool": "/apis/karpenter.sh/v1/nodepools",
    "InputManifest": "/apis/claudie.io/v1beta1/inputmanifests",
}
HEADER = """
import pulumi
import pulumi_kubernetes as k8s
from pulumi import Alias, ResourceOptions as Opts
import gpufleet
from gpufleet import GpuOperatorRelease, Pool
gpus = Pool("gpus", "kubeadm", gpu="L4")
"""

needs_real_provider = pytest.mark.skipif(
    not real_provider.find(), reason="it needs the real Kubernetes provider: run `make provider`"
)


@contextmanager
def project(**options):
    with running_rig(**options) as rig:
        yield rig.project("fleet", "prod")


def write(stack, code):
    # Python would reuse the bytecode of a program of the same length, written in the same second.
    shutil.rmtree(stack.folder / "__pycache__", ignore_errors=True)
    (stack.folder / "__main__.py").write_text(HEADER + textwrap.dedent(code))
    return stack


def alive(cluster):
    """The UID of each object whose loss would cost GPUs, by kind and name."""
    return {
        f"{kind}/{item['metadata']['name']}": item["metadata"]["uid"]
        for kind, path in KINDS.items()
        for item in cluster.api.items(path)
        if "deletionTimestamp" not in item["metadata"]
    }


def write_account(cluster, name, kubeconfig):
    """Writes the kubeconfig of a new service account that has no role, and returns its token."""
    cluster.kubectl("create", "serviceaccount", name)
    token = cluster.kubectl("create", "token", name).strip()
    kubeconfig.write_text(json.dumps(cluster.api.kubeconfig(token)))
    return token


def refused(stack, rule, *arguments):
    """What a command prints as it fails. By default that is an `up` with no preview to save it."""
    with pytest.raises(SandboxError) as failure:
        stack.pulumi(*(arguments or ("up", "--yes", "--skip-preview")))
    text = str(failure.value)
    assert f"[{rule}]" in text, text
    assert "Traceback" not in text, text
    return text


def token_in(printed):
    """What a refusal or a plan says to set GPUFLEET_ACCEPT to. The last mention has every token."""
    return re.findall(r"GPUFLEET_ACCEPT=([\w,-]+)", printed)[-1]


def accepting(stack):
    """Runs `up`. If protection stops that, runs it again with the token."""
    try:
        return stack.up()
    except SandboxError as failure:
        if "[workloads-protected]" not in str(failure):
            raise
        stack.rig.env["GPUFLEET_ACCEPT"] = token_in(str(failure))
    return stack.up()


def impact_lines(printed):
    """The preview's line for each pool, by the pool's name and any cluster that it names."""
    diagnostics = printed.partition("Diagnostics:")[2]
    lines = re.findall(
        r"warning: (?:each of )?([\w, -]+): ((?:may )?\w+ (?:its|the) .*, because .*)", diagnostics
    )
    lines = [(pool, line) for pools, line in lines for pool in pools.split(", ")]
    assert len(lines) == len(dict(lines)), printed
    return dict(lines)


def _pause_between_checkpoints(stack, process):
    """A kill while the local backend writes a file leaves that empty, and the state unreadable."""
    folder = stack.rig.cluster.folder / "state/.pulumi/stacks"
    while process.poll() is None:
        process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        if all(it.stat().st_size for it in folder.rglob("*.json*")):
            return
        process.send_signal(signal.SIGCONT)
        time.sleep(0.01)


def kill_with_descendants(stack, process):
    """Pulumi starts each plugin in a process group of its own."""
    _pause_between_checkpoints(stack, process)
    for pid in sorted(int(path.name) for path in Path("/proc").glob("[0-9]*")):
        with suppress(ProcessLookupError):
            if os.getsid(pid) == process.pid:
                os.kill(pid, signal.SIGKILL)
    process.wait()
