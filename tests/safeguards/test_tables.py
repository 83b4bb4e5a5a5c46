"""The lists that are kept by hand agree with the classes, and waivers agree with the rules."""

import ast
import json
import re
import subprocess
import sys
import tomllib

import pulumi
import pytest

import gpufleet
from gpufleet import GpuOperatorRelease, Pool, testing
from gpufleet.base.component import CLOUDS, Component, PoolComponent
from gpufleet.base.release import ReleaseComponent
from gpufleet.core import kinds
from gpufleet.engine import sdk
from gpufleet.safeguards import children
from support import ROOT, assert_refused
from support.identities import SNAPSHOT

PACKAGE = ROOT / "components/gpufleet"
AWS = {"cluster_name": "prod", "instance_types": ["g6.xlarge"]}
DEPLOYED = {
    tuple(identity.partition("::")[0].split("$")[-2:])
    for identities in json.loads(SNAPSHOT.read_text())["stacks"].values()
    for identity in identities
}


def kinds_of(base):
    classes = [getattr(gpufleet, name) for name in gpufleet.__all__]
    return {cls.__name__ for cls in classes if issubclass(cls, base)}


def test_the_kinds_are_those_of_the_classes():
    assert set(kinds.POOLS) == {*kinds_of(PoolComponent), kinds.CLAUDIE_POOL}
    assert set(kinds.RELEASES) == kinds_of(ReleaseComponent)
    assert set(kinds.COMPONENTS) == {*kinds_of(Component), kinds.CLAUDIE_POOL}
    owners = {types[0] for types in DEPLOYED if types[-1].startswith("kubernetes:")}
    assert {kinds.TOKEN_START + kind for kind in kinds.WITH_OBJECTS} == owners


def test_the_clouds_are_those_whose_sdk_a_pool_needs():
    needed = {
        name.removeprefix("pulumi_") for name in gpufleet._SDK_OF.values() if "pulumi" in name
    }
    assert set(CLOUDS) == needed


def test_someone_has_decided_what_each_type_of_child_holds():
    types = {types[-1] for types in DEPLOYED if not types[-1].startswith(kinds.TOKEN_START)}
    decided = (
        f"{children.HOLD_THE_NODES} {children.HOLD_NO_WORK} Release ClusterPolicy NVIDIADriver"
    )
    may_evict = """
        IbmWorkers Namespace NodeFeatureDiscovery OlmOperator OperatorGroup RolePolicyAttachment
        RuntimeClass Subscription
    """
    assert {it.rpartition(":")[2] for it in types} - set(decided.split()) == set(may_evict.split())


def test_only_three_folders_reach_into_the_sdk():
    public = {"is_dry_run", "is_config_secret", "get_config", "get_root_resource", "invoke_async"}
    found = set()
    for path in PACKAGE.rglob("*.py"):
        if path.relative_to(PACKAGE).parts[0] not in ("engine", "provider", "testing"):
            text = path.read_text()
            found |= set(re.findall(r"pulumi\.(?:runtime|output)\.(\w+)", text)) - public
            imports = (it for it in ast.walk(ast.parse(text)) if isinstance(it, ast.ImportFrom))
            found |= {it.module for it in imports if it.module.startswith("pulumi.")}
    assert found == set()


def test_the_sdk_is_capped_at_the_minor_version_that_is_tested():
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    major, minor = map(int, sdk.TESTED_VERSION.split("."))
    assert f"pulumi>={major}.{minor},<{major}.{minor + 1}" in dependencies
    assert f"pulumi=={sdk.TESTED_VERSION}." in (ROOT / "requirements-dev.txt").read_text()


@pytest.mark.parametrize(
    ("name", "use"),
    [
        ("pulumi.runtime.resource.all_aliases", "from gpufleet import GpuOperatorRelease"),
        ("pulumi.runtime.rpc._special_secret_sig", "import gpufleet.provider.server"),
    ],
)
def test_a_missing_name_of_the_sdk_is_reported_with_the_version_to_install(name, use):
    script = f"import pulumi\ndel {name}\ntry:\n  {use}\nexcept pulumi.RunError as e:\n  print(e)"
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert name.rpartition(".")[2] in printed
    assert f"pulumi=={sdk.TESTED_VERSION}.*" in printed


def test_a_missing_attribute_of_the_stack_is_not_taken_for_the_programs_end():
    with pytest.raises(pulumi.RunError, match="_outputs_registered"):
        sdk.private("_outputs_registered", object())


def eks(**settings):
    return gpufleet.EksGpuNodePool("a", **AWS, **settings)


def operator(pool=None, **settings):
    return GpuOperatorRelease("gpu", pools=[pool or Pool("a", "kubeadm")], context="c", **settings)


def plugin(**settings):
    pool = Pool("a", "talos", os="talos 1.12")
    return gpufleet.DevicePluginRelease("gpu", pools=[pool], context="c", **settings)


@pytest.mark.parametrize(
    ("build", "waiver", "phrase"),
    [
        (eks, "two-owners", "It belongs to GpuOperatorRelease"),
        (eks, "already-exists", "is not a rule that EksGpuNodePool reports"),
        (eks, "efa-missing:b", "'b' is not a pool here"),
        (eks, "efa-mising", "Did you mean 'efa-missing'"),
        (operator, "efa-missing", "is not a rule that GpuOperatorRelease reports"),
        (operator, "repeated-key", "It belongs to gpufleet check"),
        (operator, "policy-not-ready", "is not a rule that GpuOperatorRelease reports"),
        (operator, "adoption-differs", "cannot be waived"),
        (plugin, "two-owners", "is not a rule that DevicePluginRelease reports"),
    ],
)
def test_a_waiver_that_can_have_no_effect_is_refused(build, waiver, phrase):
    assert_refused(lambda: build(waive=[waiver]), "waive", phrase)


def test_a_release_takes_the_waivers_of_its_own_pools_rules():
    assert (
        testing.run(lambda: operator(eks(), waive=["efa-missing", "role-deleted:a"])).findings == []
    )
