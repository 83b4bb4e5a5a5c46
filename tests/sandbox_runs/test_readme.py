"""The README's example deploys, and the refusal that it shows is what Pulumi prints."""

import re

import pytest

from gpufleet.core.kube.objects import manifest
from sandbox.processes import wait_for
from sandbox.rig import running_rig
from support import ROOT
from support.fleets import refused, write

pytestmark = pytest.mark.sandbox

README = (ROOT / "README.md").read_text()
EXAMPLE, SHOWN = (
    re.search(f"```{it}\n(.*?)```", README, re.DOTALL)[1] for it in ("python", "console")
)


def lasting(text):
    """Without the line breaks, the pod's age and the token, which differ from run to run."""
    return re.sub(r"for \d+ \w+|(?<=GPUFLEET_ACCEPT=)\S+", "", " ".join(text.split()))


def test_the_preview_is_real():
    with running_rig() as rig:
        stack = write(rig.project("gpus", "dev"), EXAMPLE)
        stack.up()
        container = {"name": "main", "image": "x", "resources": {"limits": {"nvidia.com/gpu": 1}}}
        spec = {"containers": [container], "tolerations": [{"operator": "Exists"}]}
        spec["nodeSelector"] = {"gpufleet.io/pool": "base"}
        rig.cluster.apply(manifest("v1", "Pod", "trainer", "default", spec=spec))
        pod = "/api/v1/namespaces/default/pods/trainer"
        wait_for("the pod", lambda: rig.cluster.api.get(pod)["status"]["phase"] == "Running")
        write(stack, EXAMPLE.replace("min_size=1", "min_size=1, disk_size_gib=500"))
        printed = refused(stack, "workloads-protected", "preview")
    for part in SHOWN.partition("\n")[2].split("...\n"):
        assert lasting(part) in lasting(printed), printed
