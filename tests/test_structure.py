"""The package keeps its facts in tables, and importing it changes nothing else."""

import ast
import subprocess
import sys
from importlib.metadata import version

import pytest

import gpufleet as package
from gpufleet import GpuOperatorRelease, Pool, testing
from gpufleet.core.catalog.platforms import PLATFORMS, Marks, Platform
from gpufleet.core.catalog.systems import SYSTEMS
from gpufleet.core.chart.lines import LINES
from gpufleet.core.diagnosis import detection
from gpufleet.core.plan.derive import Options
from gpufleet.core.plan.release import plan_operator
from support import ROOT, gpufleet

SOURCES = sorted((ROOT / "components").rglob("*.py"))


def python(script):
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_no_code_compares_the_name_of_a_platform_an_os_or_a_chart_line():
    names = {*PLATFORMS, *(row.family for row in PLATFORMS.values()), *SYSTEMS, *LINES}
    found = [
        f"{path.name}:{node.lineno}"
        for path in SOURCES
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Compare)
        or getattr(getattr(node, "func", None), "attr", "") == "startswith"
        for part in ast.walk(node)
        if isinstance(part, ast.Constant) and part.value in names
    ]
    assert found == []


def test_a_new_platform_is_one_row(monkeypatch, tmp_path):
    socket = {"CONTAINERD_SOCKET": "/run/new/containerd.sock"}
    row = Platform("new", Marks(kubelet="+new"), ("new.io/pool",), toolkit_env=socket)
    monkeypatch.setitem(PLATFORMS, "new", row)

    node = {
        "metadata": {"labels": {"new.io/pool": "gpus"}},
        "status": {"nodeInfo": {"kubeletVersion": "v1.34.0+new"}},
    }
    assert (detection.platform_of(node), detection.pool_of(node)) == (row, "gpus")
    result = testing.run(lambda: GpuOperatorRelease("gpu", pools=[Pool("a", "new")], context="c"))
    assert result.values["toolkit"]["env"] == [{"name": k, "value": v} for k, v in socket.items()]
    broken = plan_operator([Pool("a", "new")], overrides={"toolkit": {"env": []}})
    assert [finding.rule for finding in broken.findings] == ["wrong-runtime-socket"]


def test_the_charts_version_is_passed_along():
    def plan(version):
        options, nri = Options(chart_version=version), {"cdi": {"nriPluginEnabled": True}}
        return plan_operator([Pool("a", "k3s")], options=options, overrides=nri)

    old, new = plan("v25.10.1"), plan("v26.7.0")
    assert (old.version, new.version) == ("v25.10.1", "v26.7.0")
    assert ("unknown-key", "cdi.nriPluginEnabled") in [(f.rule, f.key) for f in old.findings]
    assert new.findings == []


@pytest.mark.parametrize(
    ("missing", "left_out"),
    [
        ([], set()),
        (["pulumi_azure"], {"AksGpuNodePool"}),
        (["pulumi_aws"], {"EksClusterAutoscaler", "EksGpuNodePool", "KarpenterGpuNodePool"}),
        (
            ["pulumi_gcp", "ibm_cloud_sdk_core", "pulumiverse_talos"],
            {"GcpSpotGpuPool", "IbmGpuWorkerPool"},
        ),
    ],
)
def test_import_star_works_without_the_extras(missing, left_out):
    hide = f"import sys; sys.modules.update(dict.fromkeys({missing}))"
    script = f"{hide}\nfrom gpufleet import *\nprint(*dir())"
    assert set(package.__all__) - set(python(script)) == left_out


def test_a_refusal_has_one_type_whatever_was_imported():
    script = """
from gpufleet.core.findings import Problems
import gpufleet
def kinds():
    try:
        gpufleet.Pool("Bad", "kubeadm")
    except gpufleet.Refused as refused:
        return type(refused).__mro__, type(Problems("x").refusal())
before = kinds()
from gpufleet import *
import pulumi
print(before == kinds(), pulumi.RunError in before[0], before[1] is Refused)
"""
    assert python(script) == ["True"] * 3


def test_a_providers_error_is_brief_and_other_errors_keep_their_traceback():
    # The host of dynamic providers is a main module that calls traceback.format_exc.
    script = """
import sys, traceback
__package__ = "pulumi.dynamic"
from gpufleet.core.findings import ServiceError
from gpufleet.cuda_check.run import CudaCheckProvider
CudaCheckProvider().configure(None)
for error in ServiceError("ours"), KeyError():
    try:
        raise error
    except Exception:
        print(traceback.format_exc().split()[0])
print(hasattr(sys, "tracebacklimit"))
"""
    assert python(script) == ["ours", "Traceback", "False"]


@pytest.mark.parametrize("use", ["import gpufleet.ibm.resources", "Reader('/nonexistent')"])
def test_providers_take_turns_to_import_their_http_library(use):
    script = f"""
import contextlib, sys
from gpufleet.cluster.client import IMPORTING, Reader, Unreadable
def watch(event, args):
    if event == "import" and args[0] == "urllib3":
        print(IMPORTING.locked())
sys.addaudithook(watch)
with contextlib.suppress(Unreadable):
    {use}
"""
    assert set(python(script)) == {"True"}


def test_the_command_prints_its_version():
    done = gpufleet("--version")
    assert (done.returncode, done.stdout) == (0, f"gpufleet {version('gpufleet')}\n")
