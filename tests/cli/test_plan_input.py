"""`gpufleet plan` on input that has no end, its --out folder, and Ctrl-C."""

import json
import os
import signal
import subprocess
import sys

import pytest

from gpufleet import GpuOperatorRelease, Pool, Refused, testing
from gpufleet.config import read_config
from gpufleet.core import yaml_text
from gpufleet.core.inputs.project import BadProject, Project
from gpufleet.gpu_operator.settings import GpuOperatorSettings
from support import assert_refused, gpufleet


def multiplying(form):
    rows = [f"a{n + 1}: &a{n + 1} " + form % ", ".join([f"*a{n}"] * 9) for n in range(12)]
    return "\n".join(["a0: &a0 {a: b}", *rows])


ENDLESS = {
    "aliases": (multiplying("[%s]"), "aliases expand to over 100,000"),
    "merges": (multiplying("{<<: [%s]}"), "aliases expand to over 100,000"),
    "cycle": ("config: &a {b: *a}", "alias *a is inside the value"),
    "depth": ("a: " + "[" * 100_000, "nest"),
    "depth by aliases": (
        "\n".join(["a0: &a0 b", *(f"a{n + 1}: &a{n + 1} [*a{n}]" for n in range(200))]),
        "more than 100 deep",
    ),
    "tokens": ("a: [" + "1," * 200_000 + "]", "over 150,000 YAML tokens"),
    "size": ("#" * (yaml_text.MAX_BYTES + 1), "larger than 5 MiB"),
    "type": ("a: !!int b", "cannot be read as the type"),
    "bytes": ("a:\n  b: !!binary aGk=", ":2: config cannot hold a !!binary"),
}


@pytest.mark.parametrize("file", ["Pulumi.yaml", "stacks/Pulumi.eks.yaml"])
@pytest.mark.parametrize("kind", ENDLESS)
def test_a_project_file_without_an_end_is_refused_by_name(project, file, kind):
    text, phrase = ENDLESS[kind]
    (project / file).write_text(text)
    with pytest.raises(BadProject) as refused:
        Project.find(project).config("eks")
    assert file in str(refused.value)
    assert phrase in str(refused.value)


def test_ordinary_aliases_still_work():
    text = "a: &a {b: 1}\nc: {<<: *a, d: *a}\n"
    assert yaml_text.load_all(text) == [{"a": {"b": 1}, "c": {"b": 1, "d": {"b": 1}}}]


def add(project, stack, line):
    path = project / f"stacks/Pulumi.{stack}.yaml"
    path.write_text(f"{path.read_text()}\n  {line}\n")


@pytest.mark.parametrize("kind", ["merges", "cycle", "size"])
def test_so_is_a_file_that_the_config_names(project, kind):
    text, phrase = ENDLESS[kind]
    (project / "adapter.yaml").write_text(text)
    add(project, "rancher", "gpufleet:manifest_file: adapter.yaml")
    (finding,) = gpufleet("plan", "rancher", "--json", cwd=project).json["findings"]
    assert finding["key"] == "manifest_file"
    assert phrase in finding["message"]


def test_so_is_a_deployed_state(project):
    inputs = json.loads("[" * 300 + "]" * 300)
    state = {"pools": [], "resources": [{"type": "a", "name": "b", "inputs": inputs}]}
    (project / "main.json").write_text(json.dumps(state))
    done = gpufleet("plan", "existing", "--against=main.json", cwd=project)
    assert (done.returncode, "nested more than" in done.stderr) == (2, True)


def test_a_number_that_is_not_finite_is_refused_by_its_key(project):
    values = "{dcgm: {a: .nan, b: [-.INF, 1e999], c: '.nan'}}"
    add(project, "existing", f"gpufleet:operator: {{values: {values}}}")
    done = gpufleet("plan", "existing", "--json", cwd=project)
    assert done.returncode == 1
    assert [finding["key"] for finding in done.json["findings"]] == [
        f"operator.values.dcgm.{key}" for key in ("a", "b.0", "b.1")
    ]


def release(**args):
    return lambda: GpuOperatorRelease("gpu", pools=[Pool("a", "k3s")], context="c", **args)


def test_a_program_is_refused_the_same_things():
    limits = {"dcgm": {"resources": {"limits": {"cpu": float("nan")}}}}
    assert_refused(release(values=limits), "values.dcgm.resources.limits.cpu", "not a finite")
    assert_refused(release(cuda_check_minutes=float("inf")), "cuda_check_minutes", ".inf")
    assert_refused(release(cuda_check_minutes="inf"), "cuda_check_minutes", "finite")
    assert_refused(release(values={"dcgm": {"a": 10**400}}), "values.dcgm.a", "too large")
    cycle = {}
    cycle["a"] = cycle
    assert_refused(release(values=cycle), "values.a.a.a.a.a", "contains itself")
    many = [1]
    for _ in range(12):
        many = [many] * 9
    assert_refused(release(values={"a": many}), "values", "over 1,000,000 values")


@pytest.mark.parametrize("depth", [500, 100_000])
def test_json_in_a_config_value_has_a_limit_too(depth):
    with pytest.raises(Refused, match="nested"):
        config = {"values": "[" * depth + "]" * depth}
        testing.run(lambda: read_config(GpuOperatorSettings), config=config)


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*")} - {".gpufleet-plan"}


def test_out_removes_what_an_earlier_plan_wrote_and_nothing_else(project):
    out = project / "out"
    gpufleet("plan", "talos-kubevirt", "--out=out", cwd=project)
    assert {"talos/vms/patch.yaml", "kubevirt/vms-vm.yaml"} <= files_in(out)
    (out / "mine.yaml").write_bytes((out / "talos/vms/patch.yaml").read_bytes())
    (out / "kubevirt/vms-vm.yaml").write_text("edited")
    printed = gpufleet("plan", "existing", "--out=out", cwd=project).stdout
    assert files_in(out) == {
        "gpu-operator-values.yaml",
        "manifests.yaml",
        "mine.yaml",
        "kubevirt",
        "kubevirt/vms-vm.yaml",
    }
    assert "Removed out/talos/vms/patch.yaml" in printed
    assert "Kept out/kubevirt/vms-vm.yaml" in printed


def test_a_plan_with_errors_says_that_the_folder_is_of_an_earlier_one(project):
    gpufleet("plan", "existing", "--out=out", cwd=project)
    add(project, "existing", "gpufleet:unheard_of: 1")
    printed = gpufleet("plan", "existing", "--out=out", cwd=project).stdout
    assert "out still holds an earlier plan" in printed
    assert "manifests.yaml" in files_in(project / "out")


def test_out_removes_nothing_outside_its_folder_whatever_the_record_says(project):
    out = project / "out"
    gpufleet("plan", "existing", "--out=out", cwd=project)
    digest = json.loads((out / ".gpufleet-plan").read_text())["manifests.yaml"]
    (outside := project / "outside.yaml").write_bytes((out / "manifests.yaml").read_bytes())
    (out / "link").symlink_to(project)
    names = ("../outside.yaml", str(outside), "link/outside.yaml", "", "\0")
    (out / ".gpufleet-plan").write_text(json.dumps(dict.fromkeys(names, digest)))
    assert gpufleet("plan", "existing", "--out=out", cwd=project).returncode == 0
    assert outside.exists()


@pytest.mark.parametrize(("setting", "status"), [("", 0), ("gpufleet:unheard_of: 1", 1)])
def test_a_closed_pipe_does_not_change_the_status_or_stop_the_files(project, setting, status):
    add(project, "existing", setting)
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "gpufleet", "plan", "existing", "--out=out"]
    done = subprocess.run(command, cwd=project, stdout=writer, stderr=writer, check=False)
    os.close(writer)
    assert (done.returncode, (project / "out").exists()) == (status, not status)


def test_ctrl_c_ends_a_program_that_never_yields(project):
    (project / "__main__.py").write_text("print('started', flush=True)\nwhile True: pass\n")
    with subprocess.Popen(
        [sys.executable, "-m", "gpufleet", "plan", "eks"],
        cwd=project,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as running:
        try:
            assert running.stderr.readline() == b"started\n"
            running.send_signal(signal.SIGINT)
            assert running.communicate(timeout=120)[1] == b""
        finally:
            running.kill()
    assert running.returncode in (130, -signal.SIGINT)
