"""Encrypted config stays out of the state, and a chart mirror gets its login."""

import base64
import re
import subprocess
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from sandbox.processes import LOOPBACK, serving
from sandbox.rehearsal import rehearsal
from support import gpufleet
from support.fleets import needs_real_provider, project, refused, write

pytestmark = pytest.mark.sandbox

PASSWORD = "correct-horse"


class Mirror(SimpleHTTPRequestHandler):
    def do_GET(self):
        login = base64.b64encode(f"me:{PASSWORD}".encode()).decode()
        if self.headers["Authorization"] == f"Basic {login}":
            super().do_GET()
        else:
            self.send_error(401)

    def log_message(self, *_):
        pass


@contextmanager
def chart_mirror(rig, folder):
    for command in (["package", rig.env["GPUFLEET_CHART"]], ["repo", "index", "."]):
        subprocess.run(["helm", *command], cwd=folder, env=rig.env, check=True, capture_output=True)
    with serving(ThreadingHTTPServer((LOOPBACK, 0), partial(Mirror, directory=folder))) as url:
        yield url.removeprefix("http://")


def encrypt(stack, **by_path):
    pairs = (f"--secret={path}={value}" for path, value in by_path.items())
    stack.pulumi("config", "set-all", "--path", *pairs)


@needs_real_provider
def test_a_mirrors_login_works_and_stays_secret(tmp_path):
    with rehearsal("existing") as staged, chart_mirror(staged.stack.rig, tmp_path) as mirror:
        stack, deployed = staged.stack, staged.stack.config
        archive = next(tmp_path.glob("*.tgz")).name
        for chart, secrets in (
            (None, {"operator.chart": f"http://me:{PASSWORD}@{mirror}"}),
            (f"http://{mirror}", {"operator.chart_login.password": PASSWORD}),
            (f"http://{mirror}/{archive}", {"operator.chart_login.password": PASSWORD}),
        ):
            operator = {"chart": chart, "chart_login": {"username": "me"}} if chart else {}
            stack.configure({**deployed, "gpufleet:operator": operator})
            encrypt(stack, **secrets)
            assert PASSWORD not in stack.up() + stack.pulumi("stack", "export")


def test_any_encrypted_setting_stays_secret():
    secrets = {
        "aws_role_arn": "arn:aws:iam::123456789012:role/hidden-role",
        "pools.base.tags.owner": "hidden-owner",
        "pools.base.tags.kind": "hidden-kind",
        "pools.base.labels.team": "hidden-team",
        "pools.burst.subnet_ids[0]": "subnet-hidden",
        "pools.burst.taints[0]": "project=hidden-project:NoSchedule",
        "operator.registry": "hidden.test/gpu/",
        "operator.service_monitor_labels.release": "hidden-release",
    }
    with rehearsal("eks") as staged:
        stack = staged.stack
        encrypt(stack, **secrets)
        stack.up()
        state = stack.pulumi("stack", "export")
        assert "hidden" not in state
        assert "g6.2xlarge" in state  # What is beside a secret stays readable.
        assert "hidden-owner" in str(stack.rig.clouds.resources)
        assert stack.pending() == []

        encoded = base64.b64encode(staged.cluster.kubeconfig.read_bytes()).decode()
        encrypt(stack, kubeconfig=encoded)
        assert "base64 --decode" in refused(stack, "invalid-setting")
        assert encoded[:60] not in stack.pulumi("stack", "export")


def test_an_encrypted_image_stays_secret_and_plan_reads_the_export():
    with rehearsal("kubevirt-vgpu") as staged:
        stack, plain = staged.stack, staged.stack.config
        image = "hidden.test/gpu/vgpu-manager:580.95.02"
        # The second text is also part of each NVIDIADriver's apiVersion.
        encrypt(stack, **{"pools.vgpu.vgpu_manager_image": image, "pools.vgpu.labels.a": "nvidia"})
        stack.up()
        state = stack.pulumi("stack", "export")
        assert "hidden" not in state
        (stack.folder / "state.json").write_text(state)
        stack.configure(plain)
        plan = gpufleet("plan", "kubevirt-vgpu", "--json", "--against=state.json", cwd=stack.folder)
        assert plan.json["impact"] == []


@pytest.mark.parametrize(
    "route", ["context=secret", 'opts=Opts(provider=k8s.Provider("ours", context=secret))']
)
def test_a_finding_does_not_quote_a_secret_context(route):
    program = f"""
        secret = pulumi.Output.secret("hidden-context")
        GpuOperatorRelease("gpu", pools=[gpus], {route})
    """
    with project() as stack:
        printed = write(stack, program).pulumi("preview")
        warning = re.search(r"warning: \[update-unchecked\].*", printed)[0]
        assert "hidden" not in warning
        assert "[secret]" in warning
