import shutil

import pytest
import yaml

from support import ROOT, STACKS, gpufleet


def edit(project, stack, old, new):
    path = project / f"stacks/Pulumi.{stack}.yaml"
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize("stack", STACKS)
def test_every_stack_plans_as_committed_with_no_pulumi_cli(stack):
    done = gpufleet("plan", stack, "--json", env={"PATH": ""})
    assert done.returncode == 0
    assert [finding for finding in done.json["findings"] if finding["severity"] == "error"] == []
    assert {key for pool in done.json["pools"] for key in pool} == {
        "name",
        "platform",
        "labels",
        "taints",
        "owners",
    }
    assert {key for resource in done.json["resources"] for key in resource} == {
        "type",
        "name",
        "inputs",
    }
    assert done.json["outputs"]["pools"].keys() == {pool["name"] for pool in done.json["pools"]}


@pytest.mark.parametrize(
    ("platform", "key", "value"),
    [
        ("aks", "RUNTIME_CONFIG_SOURCE", "file"),
        ("k0s", "CONTAINERD_SOCKET", "/run/k0s/containerd.sock"),
        ("microk8s", "CONTAINERD_SOCKET", "/var/snap/microk8s/common/run/containerd.sock"),
        ("eks-ubuntu", "CONTAINERD_SOCKET", None),
    ],
)
def test_an_existing_cluster_gets_its_platforms_values(project, platform, key, value):
    edit(project, "existing", "platform: aks", f"platform: {platform}")
    done = gpufleet("plan", "existing", "--json", cwd=project)
    env = done.json["values"].get("toolkit", {}).get("env", [])
    assert {item["name"]: item["value"] for item in env}.get(key) == value
    assert done.json["findings"] == []


def test_a_licence_is_in_nothing_that_plan_prints_or_writes(project):
    licence = "v1.9.0\n    vgpu_license: {client_token: very-private}"
    edit(project, "kubevirt-vgpu", "v1.9.0", licence)
    printed = gpufleet("plan", "kubevirt-vgpu", "--json", "--out", "out", cwd=project).stdout
    written = "".join(path.read_text() for path in (project / "out").rglob("*.yaml"))
    for text in (printed, written):
        assert "gpufleet-vgpu-license" in text
        assert "very-private" not in text


def test_the_standalone_plugin_is_shown_as_the_owner():
    plan = gpufleet("plan", "talos", "--json").json
    assert (plan["values"], plan["pools"][0]["owners"]["device_plugin"]) == ({}, "plugin-chart")


def test_a_setting_left_empty_has_its_default(project):
    edit(project, "eks", "# taints: [", "taints: # [")
    assert gpufleet("plan", "eks", cwd=project).returncode == 0


def test_a_stack_reuses_a_program_by_name(project):
    shutil.copy(project / "stacks/Pulumi.eks.yaml", project / "stacks/Pulumi.prod-eu.yaml")
    assert gpufleet("plan", "prod-eu", "--json", cwd=project).json["values"]["cdi"] == {
        "enabled": False
    }


@pytest.mark.parametrize(
    ("old", "new", "key", "phrase"),
    [
        (
            "gpufleet:cluster_name",
            "gpufleet:clustername",
            "clustername",
            "Did you mean 'cluster_name'",
        ),
        ("max_size: 20", "max_sise: 20", "pools.burst.max_sise", "Did you mean 'max_size'"),
        (
            "# gpufleet:operator:",
            "gpufleet:operator: {wave: []}",
            "operator.wave",
            "Did you mean 'waive'",
        ),
        (
            "gpufleet:cluster_name",
            "gpuflet:cluster_name",
            "gpuflet:cluster_name",
            "gpufleet:cluster_name",
        ),
        ("program: eks", "program: ekss", "program", "Did you mean 'eks'"),
        ("[g6.xlarge]", "[m5.large]", "pools.base.instance_types", "families"),
    ],
)
def test_a_config_mistake_is_a_finding(project, old, new, key, phrase):
    edit(project, "eks", old, new)
    done = gpufleet("plan", "eks", "--json", cwd=project)
    assert done.returncode == 1
    assert phrase in {finding["key"]: finding["fix"] for finding in done.json["findings"]}[key]


def test_a_refused_plan_still_shows_the_values_and_writes_nothing(project):
    edit(
        project,
        "eks",
        "# gpufleet:operator:",
        "gpufleet:operator: {values: {driver: {enabled: true}}}",
    )
    done = gpufleet("plan", "eks", "--json", "--out", "out", cwd=project)
    assert (done.returncode, done.json["values"]["driver"]) == (1, {"enabled": True})
    assert [*done.json["findings"][0]] == [
        "rule",
        "severity",
        "key",
        "message",
        "fix",
        "pool",
        "release",
    ]
    assert not (project / "out").exists()


def test_out_writes_values_manifests_and_patches_but_no_secret(project):
    (project / "worker.yaml").write_text("machine: {token: hunter2}\n")
    (project / "talosconfig").write_text(
        "context: a\ncontexts: {a: {ca: x, crt: y, key: hunter2}}\n"
    )
    edit(project, "talos-kubevirt", "# gpufleet:talosconfig", "gpufleet:talosconfig")
    edit(project, "talos-kubevirt", "# nodes:\n      #   -", "nodes:\n        -")
    edit(project, "talos-kubevirt", '["0000:01:00.0", "0000:11:00.0"]', "[0000:01:00.0]")
    secret = "gpufleet:operator: {values: {gfd: {env: [{name: A, value: {secure: v1:hunter2}}]}}}"
    edit(project, "talos-kubevirt", "gpufleet:kubevirt:", f"{secret}\n  gpufleet:kubevirt:")
    done = gpufleet("plan", "talos-kubevirt", "--json", "--out", "out", cwd=project)
    files = {
        str(p.relative_to(project / "out")): p.read_text()
        for p in (project / "out").rglob("*.yaml")
    }
    assert {"gpu-operator-values.yaml", "manifests.yaml", "talos/vms/patch.yaml"} <= files.keys()
    assert yaml.safe_load(files["gpu-operator-values.yaml"]) == done.json["values"]
    assert list(yaml.safe_load_all(files["talos/vms/patch.yaml"]))[1]["name"] == "0000:01:00.0"
    assert "ConfigurationApply" in done.stdout
    assert "hunter2" not in done.stdout + "".join(files.values())


def test_it_plans_a_users_own_project_and_keeps_its_prints_out_of_the_json(tmp_path):
    (tmp_path / "Pulumi.yaml").write_text(
        "name: mine\nruntime: python\nconfig: {gpu: {default: T4}}\n"
    )
    (tmp_path / "Pulumi.dev.yaml").write_bytes(
        "config: {mine:context: 0000:01:00.0}\r\n".encode("utf-16")
    )
    (tmp_path / "__main__.py").write_text(
        "import pulumi, gpufleet\n"
        "print('hello')\n"
        "config = pulumi.Config()\n"
        "pool = gpufleet.Pool('a', 'k3s', gpu=config.require('gpu'))\n"
        "gpufleet.GpuOperatorRelease('gpu', pools=[pool], context=config.require('context'))\n"
    )
    plan = gpufleet("plan", "dev", "--json", cwd=tmp_path).json
    assert plan["values"]["cdi"] == {"nriPluginEnabled": True}
    assert plan["resources"][-1]["inputs"]["context"] == "0000:01:00.0"


def test_users_text_is_not_markup(project):
    edit(
        project, "eks", "# gpufleet:operator:", 'gpufleet:operator: {values: {"[/bold]\\e[2J": 1}}'
    )
    printed = gpufleet("plan", "eks", cwd=project).stdout
    assert "[/bold]\\x1b[2J" in printed
    assert "\x1b" not in printed


@pytest.mark.parametrize(
    ("file", "content", "stack", "phrase"),
    [
        ("unrelated", "", "gcp-spt", "Did you mean 'gcp-spot'"),
        ("stacks/Pulumi.eks.yaml", "config:\n  a: [\n", "eks", "Pulumi.eks.yaml:3"),
        ("stacks/Pulumi.eks.yaml", "config:\n  a: 1\n  a: 2\n", "eks", "written twice"),
        ("__main__.py", "\n1 / 0", "eks", "__main__.py:2: ZeroDivisionError"),
    ],
)
def test_what_cannot_run_exits_with_2(project, file, content, stack, phrase):
    (project / file).write_text(content)
    done = gpufleet("plan", stack, "--json", cwd=project)
    assert done.returncode == 2
    assert phrase in done.stderr


def test_outside_a_project_it_says_so(tmp_path):
    done = gpufleet("plan", "eks", cwd=tmp_path)
    assert (done.returncode, "no Pulumi.yaml" in done.stderr) == (2, True)


def test_a_crash_is_placed_in_the_program_even_if_gpufleet_is_in_its_folder(tmp_path):
    shutil.copytree(ROOT / "components/gpufleet", tmp_path / "gpufleet")
    (tmp_path / "Pulumi.yaml").write_text("name: mine\nruntime: python\n")
    program = "import gpufleet\ngpufleet.Pool('a', 'k3s').needs_operators('typo')\n"
    (tmp_path / "__main__.py").write_text(program)
    assert f"at {tmp_path / '__main__.py'}:2:" in gpufleet("plan", "dev", cwd=tmp_path).stderr
