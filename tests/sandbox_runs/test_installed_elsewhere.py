"""The package as other people get it: from a wheel or a git URL, in a program of their own."""

import re
import zipfile

import pytest

from sandbox.rig import running_rig
from support import ROOT, environment_with
from support.first_steps import git_repository, wheel

pytestmark = pytest.mark.sandbox

README_LINES = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
# The cluster's name is unknown during the first preview, as it is when the program creates it.
FROM_OUTPUT = "import pulumi_aws\nname = pulumi_aws.iam.Role('prod', assume_role_policy='{}').id\n"


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    repository = git_repository(folder / "repository")
    return {"wheel": wheel(folder), "git": f"git+file://localhost{repository}"}


def test_the_wheel_holds_the_package_alone(sources):
    tops = {name.partition("/")[0] for name in zipfile.ZipFile(sources["wheel"]).namelist()}
    assert {top for top in tops if not top.endswith(".dist-info")} == {"gpufleet"}


@pytest.mark.parametrize(
    ("source", "program"),
    [("wheel", README_LINES), ("git", FROM_OUTPUT + README_LINES.replace('"prod"', "name"))],
    ids=["a wheel and a plain name", "a git URL and an Output"],
)
def test_the_readmes_lines_run_in_another_program(sources, source, program, tmp_path):
    url = sources[source] if source == "git" else sources[source].as_uri()
    python = environment_with(url, tmp_path / "venv")
    with running_rig() as rig:
        stack = rig.project("theirs", source, str(python))
        (stack.folder / "__main__.py").write_text(program)
        stack.pulumi("up", "--yes")
        assert stack.pending() == []
        (policy,) = rig.cluster.api.items("/apis/nvidia.com/v1/clusterpolicies")
        assert policy["spec"]["driver"]["enabled"] is False
        assert len(rig.cluster.api.items("/api/v1/nodes?labelSelector=gpufleet.io/pool")) == 2
        stack.destroy()
        assert rig.decoy.visits == 0
