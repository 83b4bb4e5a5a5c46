"""From an empty machine to GPUs and back, with exactly the commands of docs/start.md."""

import json
import re

import pytest

from sandbox.rig import running_rig
from support.engines import NEW, USUAL, use_engine
from support.first_steps import START, Terminal, blocks_under, commands_under, git_repository, wheel

pytestmark = pytest.mark.sandbox

GPU_NODES = "/api/v1/nodes?labelSelector=gpufleet.io/pool"
POLICIES = "/apis/nvidia.com/v1/clusterpolicies"


def make_the_edit(heading, program):
    (diff,) = blocks_under(heading, "diff")
    old, new = (line[1:] for line in diff.splitlines())
    assert old in program.read_text()
    program.write_text(program.read_text().replace(old, new))


@pytest.mark.parametrize(("origin", "engine"), [("wheel", USUAL), ("git", NEW)])
def test_the_pages_commands_lead_to_gpus_and_back(origin, engine, tmp_path):
    source = wheel(tmp_path) if origin == "wheel" else f"git+{git_repository(tmp_path).as_uri()}"
    # The sandbox brings its own Pulumi, so the first section is the only one that does not run.
    _, *sections = re.findall(r"^## (.*)", START, re.MULTILINE)
    *deploying, proving, cleaning = sections
    with running_rig() as rig:
        use_engine(rig, engine)
        api, terminal = rig.cluster.api, Terminal(rig, YOUR_SOURCE=source, YOUR_CLUSTER="prod")

        terminal.run(*commands_under(*deploying))
        assert tmp_path.name in (terminal.folder / "requirements.txt").read_text()
        (policy,) = api.items(POLICIES)
        assert policy["spec"]["driver"]["enabled"] is False
        assert api.items(f"{GPU_NODES}=base")

        make_the_edit(proving, terminal.folder / "__main__.py")
        assert '"gpufleet.io/pool":"base"' in terminal.run(*commands_under(proving))
        state = json.loads(terminal.run("pulumi stack export"))["deployment"]["resources"]
        (check,) = (it for it in state if it["urn"].endswith("gpu-cuda-base"))
        assert check["outputs"]["result"] == "passed"

        terminal.run(*commands_under(cleaning))
        assert (api.items(GPU_NODES), api.items(POLICIES), rig.clouds.resources) == ([], [], {})
        assert rig.decoy.visits == 0
