"""`gpufleet import --project` writes a program that does what the stack file does."""

import json
import re
import runpy
import shlex
import sys
from contextlib import nullcontext
from unittest.mock import patch

import pytest
import yaml

from gpufleet import testing
from gpufleet.cli.main import main
from gpufleet.core.adoption.differences import mismatches
from gpufleet.core.adoption.managers import Operator
from gpufleet.core.config_text import as_config_text
from gpufleet.core.diagnosis.snapshot import Snapshot
from gpufleet.core.kube.objects import manifest
from gpufleet.core.values import NFD, env_list
from stacks import existing
from support import ROOT, as_values, run
from support.fake_cluster import FakeCluster, preview, rules
from support.running_operators import node, running

CONTEXT = 'arn:aws:eks:eu-west-1:1:cluster/it\'s "prod"'
GROUP, H100 = "eks.amazonaws.com/nodegroup", {"node.kubernetes.io/instance-type": "p5.48xlarge"}
SLICES = (
    "version: v1\nsharing:\n  timeSlicing: \n    resources: [{name: nvidia.com/gpu, replicas: 4}]\n"
)
NODES = [
    node("a", {"pool": "class", GROUP: "a", **H100}, ["team=ml:NoSchedule"]),
    node("b", {"pool": "pools", GROUP: "b", **H100, "nvidia.com/mig.config": "all-1g.10gb"}),
    node("c", {"pool": "1", GROUP: "c", "nvidia.com/gpu.deploy.driver": "pre-installed"}),
]
SECRETS = {
    "driver.env": env_list({"HTTPS_PROXY": "http://me:hunter2@proxy", "https_proxy": "hunter2 é"}),
    "driver.args": ["--password", '{"a": "hunter2"}\r'],
    "daemonsets.annotations": {f"example.com/{'long-' * 12}key": "hunter2-\\{}"},
    f"{NFD}.own": {"pin": 90210555, "mirrors": {"https://me:hunter2@mirror.test": True}},
    "class": "hunter2-keyword",
}
PLUGIN_CONFIG = {"create": True, "name": "c", "default": "any", "data": {"any": SLICES}}
ON_OPENSHIFT = {"node.openshift.io/os_id": "rhcos", "pool": "train"}
CLUSTERS = {
    "plain": (NODES, {"devicePlugin.config": PLUGIN_CONFIG, "mig.strategy": "mixed"}),
    "secrets": (NODES, SECRETS),
    "empty": ([], {"driver.enabled": False}),
    "dra": (NODES[:1], {"gpuCluster.deployCR": True, "clusterPolicy.deployCR": False}),
    "openshift": ([node("a", ON_OPENSHIFT, ["a=b:NoSchedule"], "Red Hat CoreOS")], {}),
}


@pytest.fixture
def import_(tmp_path, monkeypatch, capsys):
    """Runs the command in `tmp_path`, on a cluster that is given as data."""
    monkeypatch.chdir(tmp_path)

    def command(nodes, values, *options, live=()):
        policy = manifest("nvidia.com/v1", "ClusterPolicy", "policy", spec={})
        policy["status"] = {"namespace": "gpus"}
        release = running(as_values(values), live=live)
        with (
            patch.multiple(
                "gpufleet.cli.import_",
                read_snapshot=lambda _: Snapshot(nodes, [policy]),
                read_operator=lambda _: Operator([], release=release),
            ),
            patch("gpufleet.cluster.client.Reader", lambda *_: nullcontext()),
        ):
            status = main(["import", f"--context={CONTEXT}", *options])
        printed = capsys.readouterr()
        return status, printed.out, printed.err

    return command


def config_in(folder):
    config = yaml.safe_load((folder / "Pulumi.dev.yaml").read_text())["config"]
    return {key.partition(":")[2]: value for key, value in config.items()}


def program_in(folder):
    return lambda: runpy.run_path(str(folder / "__main__.py"))


@pytest.mark.parametrize("cluster", CLUSTERS)
def test_it_deploys_what_the_stack_file_does_and_its_test_passes(cluster, import_, tmp_path):
    config = json.loads(import_(*CLUSTERS[cluster], "--json")[1])["config"]
    assert import_(*CLUSTERS[cluster], "--project")[0] == 0
    # The stack does this by itself, once its config holds a secret.
    config["gpufleet:operator"]["secret_values"] = cluster == "secrets"
    theirs = testing.run(existing.main, config=config, project="gpufleet")
    ours = testing.run(program_in(tmp_path), config=config_in(tmp_path), project="gpufleet")

    assert (ours.pools, ours.findings) == (theirs.pools, theirs.findings)
    assert ours.resources == theirs.resources
    assert ours.report.releases[0].values == theirs.report.releases[0].values
    for name, exported in theirs.outputs["pools"].items():
        assert ours.outputs["pools"][name].items() <= exported.items()
    names = runpy.run_path(str(tmp_path / "test_program.py"))
    (test,) = (value for name, value in names.items() if name.startswith("test_"))
    test()


@pytest.mark.sandbox
def test_ruff_and_mypy_accept_every_program(import_, tmp_path, monkeypatch):
    for name, cluster in CLUSTERS.items():
        (folder := tmp_path / f"on_{name}").mkdir()
        monkeypatch.chdir(folder)
        import_(*cluster, "--project")
        run(sys.executable, "-m", "ruff", "format", "--isolated", "--check", ".")
        run(sys.executable, "-m", "ruff", "check", "--isolated", "--select=B,F,I,RUF,UP,W", ".")
        (folder / "__init__.py").touch()
    # In the checkout mypy finds the cache from `make lint`, without which it takes minutes.
    run(sys.executable, "-m", "mypy", "--strict", *tmp_path.glob("on_*"), cwd=ROOT)


def test_secrets_reach_the_release_only_through_the_stacks_config(import_, tmp_path):
    _, out, err = import_(NODES, SECRETS, "--project")
    files = "".join(path.read_text() for path in tmp_path.iterdir())
    assert not re.search("hunter2|90210555", files + out + err)

    config, given = config_in(tmp_path), {}

    def pulumi_config(_, arguments, text=""):
        if arguments[0] == "set":
            given[arguments[3].removeprefix("secrets.")] = text.removesuffix("\n")
        return json.dumps({f"mine:{key}": {"objectValue": it} for key, it in config.items()})

    with patch("gpufleet.cli.set_secrets._pulumi_config", pulumi_config):
        assert import_(NODES, SECRETS, "--set-secrets", "--context=other")[0] == 2
        assert given == {}
        assert import_(NODES, SECRETS, "--set-secrets")[0] == 0
    assert given.keys() == config["secrets"].keys()
    assert given["driver_env_https_proxy"] == as_config_text("http://me:hunter2@proxy")
    filled = {**config, "secrets": given}
    result = testing.run(program_in(tmp_path), config=filled, secret_keys=["secrets"])
    (plan,) = result.report.releases
    assert [*mismatches(running(as_values(SECRETS)), plan, plan.version, plan.values)] == []
    assert not re.search("hunter2|90210555", repr(result))


def test_a_placeholder_is_not_deployed_even_without_adopt(import_, tmp_path):
    import_(NODES, SECRETS, "--project")
    file = tmp_path / "__main__.py"
    file.write_text(file.read_text().replace("adopt=True,", ""))
    result = preview(program_in(tmp_path), None, FakeCluster([]), config=config_in(tmp_path))
    assert "adoption-differs" in rules(result)


def test_it_pins_the_cluster_and_gives_the_next_commands(import_, tmp_path):
    kubeconfig = tmp_path / "my config"
    kubeconfig.write_text("{}")
    options = ("--project", "--json", f"--kubeconfig={kubeconfig}")
    status, out, _ = import_(NODES, SECRETS, *options)
    assert (status, "__main__.py" in json.loads(out)["files"]) == (0, True)
    (setting,) = (it for it in json.loads(out)["commands"] if "--set-secrets" in it)
    assert shlex.split(setting)[2:4] == [f"--kubeconfig={kubeconfig}", f"--context={CONTEXT}"]
    result = testing.run(program_in(tmp_path), config=config_in(tmp_path))
    provider = result.one("kubernetes").inputs
    assert (provider["context"], config_in(tmp_path)["kubeconfig"]) == (CONTEXT, str(kubeconfig))


def test_it_overwrites_nothing_and_writes_nothing_after_an_error(import_, tmp_path):
    deleted = [(manifest("v1", "ServiceAccount", "gpu-operator", "gpus"), None)]
    status, out, _ = import_(NODES, {}, "--project", live=deleted)
    assert (status, [*tmp_path.iterdir()]) == (1, [])
    assert "adoption-undoes-edit" in out

    (tmp_path / "__main__.py").write_text("mine")
    assert import_(NODES, {}, "--project")[0] == 2
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
