"""From a running operator to a project that owns it, with exactly the commands of adoption.md."""

import json
import re

import pytest

from gpufleet.core.kube.objects import annotations_of
from gpufleet.core.pools.listing import POOL_LIST
from gpufleet.core.values import NFD, env_list
from sandbox.tools import SandboxError
from support import ROOT
from support.first_steps import Terminal, wheel
from support.helm_installs import site

pytestmark = pytest.mark.sandbox

PAGE = (ROOT / "docs/adoption.md").read_text().partition("\n## ")[0]
ADOPTING, REMOVING = (it.splitlines() for it in re.findall("```sh\n(.*?)```", PAGE, re.DOTALL))
GROUP = "eks.amazonaws.com/nodegroup"
VALUES = {
    "driver": {"env": env_list({"HTTPS_PROXY": "http://build:hunter2@proxy.example.com:3128"})},
    # What is hidden may also be an everyday word, which other inputs contain.
    "daemonsets": {"annotations": {"example.com/vendor": "nvidia", "app": "gpu-operator"}},
    NFD: {"own": {"pin": 90210555}},
}


def test_the_pages_commands_take_the_operator_over_and_remove_it(tmp_path):
    with site() as it:
        for name, pool in (("a", "train"), ("b", "train"), ("c", "serve")):
            it.node(f"gpu-{name}", {GROUP: f"ng-{name}", "pool": pool})
        it.install(VALUES)
        # An earlier stack has left its list, under another field manager.
        it.cluster.kubectl("annotate", "namespace", "gpus", f"{POOL_LIST}={{}}")
        before = it.objects()
        terminal = Terminal(it.rig, YOUR_SOURCE=wheel(tmp_path), YOUR_CONTEXT="sandbox")
        terminal.install_gpufleet()

        def doctors_pools():
            found = terminal.run("gpufleet doctor --context sandbox --json || true")
            return {pool["name"]: pool["nodes"] for pool in json.loads(found)["pools"]}

        *preparing, setting_secrets, deploying = ADOPTING
        printed = terminal.run(*preparing, "gpufleet plan dev", ".venv/bin/pytest")
        with pytest.raises(SandboxError, match="adoption-differs"):
            terminal.run(deploying)
        assert doctors_pools() == {"ng-a": 1, "ng-b": 1, "ng-c": 1}

        printed += terminal.run(setting_secrets, deploying)
        assert (it.objects(), it.history()) == (before, ["superseded", "deployed"])
        assert doctors_pools() == {"serve": 1, "train": 2}
        printed += terminal.run("pulumi preview --expect-no-changes", "pulumi stack export")
        printed += terminal.run("cat *.py *.yaml")
        assert not re.search("hunter2|90210555", printed)

        terminal.run(*REMOVING)
        assert "clusterpolicies/cluster-policy" not in it.objects()
        assert POOL_LIST not in annotations_of(it.api.request("GET", "/api/v1/namespaces/gpus"))
        assert it.rig.decoy.visits == 0
