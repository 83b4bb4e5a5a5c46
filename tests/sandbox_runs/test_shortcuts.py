"""What the tests share must carry nothing from one of them to the next."""

import json
import subprocess
import sys

import pytest

from gpufleet.core.kube.objects import manifest
from gpufleet.core.values import merge
from sandbox import crds, shortcuts
from sandbox.cluster import running_cluster
from sandbox.processes import wait_for
from sandbox.rehearsal import install_kubevirt
from support import ROOT
from support.released import NEWEST

pytestmark = pytest.mark.sandbox

HELD = {"metadata": {"finalizers": ["example.test/never-done"]}}
KUBEVIRT = "/apis/kubevirt.io/v1/namespaces/kubevirt/kubevirts/kubevirt"
KINDS = "namespaces,nodes,crds,pods,deployments,replicasets,secrets,clusterroles"


def names_in(cluster):
    return cluster.kubectl("get", KINDS, "--all-namespaces", "--output=name")


def test_the_next_sandbox_gets_the_same_server_with_nothing_left_in_it():
    pod = {"containers": [{"name": "work", "image": "never-pulled"}]}
    template = {"metadata": {"labels": {"app": "a"}}, "spec": pod}
    spec = {"selector": {"matchLabels": {"app": "a"}}, "template": template}
    with running_cluster() as first:
        when_new = names_in(first)
        install_kubevirt(first)
        first.api.patch(KUBEVIRT, HELD)
        first.kubelet.register("gpu", {})
        first.apply(
            manifest("apps/v1", "Deployment", "work", "kubevirt", spec=spec),
            merge(manifest("v1", "Secret", "held", "kube-system"), HELD),
            manifest("rbac.authorization.k8s.io/v1", "ClusterRole", "mine"),
        )
        wait_for("a pod", lambda: first.api.items("/api/v1/pods"))
    with running_cluster() as second:
        assert second.api.server == first.api.server
        assert names_in(second) == when_new
        second.install_crds(crds.KUBEVIRT)
        assert second.api.items("/apis/kubevirt.io/v1/kubevirts") == []


def test_a_server_whose_own_objects_were_changed_is_replaced():
    path = "/api/v1/namespaces/default"
    with running_cluster() as first:
        first.api.patch(path, {"metadata": {"labels": {"left": "behind"}}})
    with running_cluster() as second:
        assert second.api.token != first.api.token
        assert "left" not in second.api.get(path)["metadata"]["labels"]


def start_program(folder, text, python=None, **env):
    """Starts it as Pulumi's language host would."""
    script = folder / "pulumi-language-python-exec"
    script.write_text(text)
    command = [python or shortcuts.python(), script, "an argument"]
    return subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.PIPE, text=True)


def test_a_forked_program_has_its_own_surroundings_and_the_next_has_another_hash_seed(tmp_path):
    program = """
import json, os, sys
from kubernetes.config.kube_config import KUBE_CONFIG_DEFAULT_LOCATION as kubeconfig
print(json.dumps([hash("a"), sys.argv[1:], os.getcwd(), kubeconfig, "gpufleet" in sys.modules]))
import gpufleet
sys.exit(32)
"""
    hashes = []
    for kubeconfig in ("first", "second", "third"):
        process = start_program(tmp_path, program, KUBECONFIG=kubeconfig)
        hashed, *surroundings = json.loads(process.communicate()[0])
        assert surroundings == [["an argument"], str(tmp_path), kubeconfig, False]
        assert process.returncode == 32
        hashes.append(hashed)
    assert hashes[0] != hashes[1] != hashes[2]


def test_a_forked_program_and_its_children_end_when_it_is_killed(tmp_path):
    program = "import subprocess\nsubprocess.run('echo started; sleep 600', shell=True)\n"
    process = start_program(tmp_path, program)
    assert process.stdout.readline() == "started\n"
    process.kill()
    process.communicate(timeout=90)  # The pipe closes only when they have all ended.


def test_a_forked_program_gets_the_gpufleet_of_its_own_environment(releases, tmp_path):
    released = releases[NEWEST].python
    for original, source in ((released, released), (sys.prefix, ROOT / "components")):
        python = shortcuts.current.virtualenv(str(original)) / "bin/python"
        program = "import sys, gpufleet\nprint('kubernetes' in sys.modules, gpufleet.__file__)\n"
        printed = start_program(tmp_path, program, python).communicate()[0]
        assert printed.startswith(f"True {source}/")
