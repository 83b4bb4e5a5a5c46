"""The one command that `gpufleet import` prints sets every value that its file leaves out."""

import json
import re
import shlex

import pytest

from gpufleet.core.kube.objects import manifest
from gpufleet.core.values import NFD, env_list
from support import gpufleet
from support.fleets import refused
from support.helm_installs import site

pytestmark = pytest.mark.sandbox

VARIABLES = {
    "HTTPS_PROXY": "http://build:hunter2-proxy@proxy.example.com:3128",
    "RHSM_ACTIVATIONKEY": "90210555",
    "NETRC": "machine a login b password hunter2 \u00e9\n\n",
    "WINDOWS": "hunter2\r",
    "JSON": '{"a": "hunter2"}',
}
OWN = {"pin": 90210555, "mirrors": {"https://me:hunter2@mirror.test": True}}
VALUES = {
    "driver": {"env": env_list(VARIABLES)},
    # What is hidden may also be an everyday word, which other inputs contain.
    "daemonsets": {"annotations": {"example.com/vendor": "nvidia", "app": "gpu-operator"}},
    "operator": {"tolerations": []},
    "extraObjects": [manifest("v1", "Secret", "login", stringData={".netrc": "hunter2"})],
    NFD: {"own": OWN},
}


def test_one_command_sets_them_all_and_nothing_prints_one():
    with site() as it:
        it.node("gpu-1", {"pool": "train"})
        it.install(VALUES)
        before, done = it.objects(), it.run_import()
        stack = it.stack_from(done.stdout)
        printed = done.stdout + done.stderr + refused(stack, "adoption-differs")
        commands = re.findall(r"gpufleet (import .*--set-secrets)", printed)
        assert len(commands) >= 3
        assert set(commands) == {"import --context=sandbox --set-secrets"}

        def set_secrets():
            return gpufleet(*shlex.split(commands[0]), cwd=stack.folder, env=it.rig.env)

        original = stack.config_file.read_text()
        for old, new in (("context: sandbox", "context: other"), ("NETRC", "MOVED")):
            stack.config_file.write_text(original.replace(old, new))
            assert set_secrets().returncode == 2
            assert "secure:" not in stack.config_file.read_text()
        stack.config_file.write_text(original)
        done = set_secrets()
        assert done.returncode == 0, done.stderr
        assert "Set 0 secrets" in set_secrets().stdout

        printed += done.stdout + done.stderr + stack.config_file.read_text()
        printed += stack.pulumi("up", "--yes") + stack.pulumi("stack", "export")
        assert not re.search("hunter2|90210555", printed)
        assert (it.objects(), stack.pending()) == (before, [])
        sent = json.loads(it.helm("get", "values", "gpu-operator", "-ojson"))
        assert (sent[NFD]["own"], sent["driver"]["env"]) == (OWN, VALUES["driver"]["env"])


def test_a_value_can_be_set_with_pulumi_alone():
    with site() as it:
        it.node("gpu-1", {"pool": "train"})
        proxy = VARIABLES["HTTPS_PROXY"]
        it.install({"driver": {"env": env_list({"HTTPS_PROXY": proxy})}})
        before, (stack, _) = it.objects(), it.imported()
        place = "operator.values.driver.env[0].value"
        stack.pulumi("config", "set", "--secret", "--path", place, proxy)
        assert "hunter2" not in stack.up() + stack.pulumi("stack", "export")
        assert it.objects() == before
