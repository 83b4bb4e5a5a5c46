"""gpufleet.yaml, a pasted Helm command, and the output for CI."""

import json
import shlex

import pytest
import yaml

from support import ROOT, gpufleet, write_tree
from support.gitops import BAD, GOOD, flux

POOLS = {"aws": {"platform": "eks-al2023", "gpu": "L4"}, "metal": {"platform": "kubeadm"}}
SHARED_BASE = {
    "base/r.yaml": flux(values={**BAD, "driver": {"version": "580.173.02"}, "toolkit": {}}),
    "base/kustomization.yaml": {"resources": ["r.yaml"]},
    **{f"clusters/{n}/kustomization.yaml": {"resources": ["../../base"]} for n in POOLS},
}
PATHS = [{"match": f"clusters/{name}/", "pools": [name]} for name in POOLS]


def config(**fields):
    return {"gpufleet.yaml": {"pools": POOLS, "paths": PATHS, **fields}}


def test_each_overlay_is_checked_for_its_own_pools(check_tree):
    result = check_tree(
        SHARED_BASE | config(paths=[*PATHS, {"match": "base", "pools": "aws"}]), "."
    )
    assert [(it["variant"], it["pool"]) for it in result.releases] == [
        ("clusters/aws", "aws"),
        ("clusters/metal", "metal"),
    ]
    assert {(f["pool"], f["release"]) for f in result.errors} == {("aws", "gpu-operator")}


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"waive": ["two-owners"]}, 0),
        ({"waive": ["two-owners:aws"]}, 0),
        ({"waive": ["two-owners:metal"]}, 1),
        ({"paths": [*PATHS, {"match": "clusters/aws/**", "waive": "two-owners"}]}, 0),
        ({"paths": [*PATHS, {"match": "clusters/metal/**", "waive": "two-owners"}]}, 1),
        ({"ignore": ["./clusters/aws"]}, 0),
        ({"paths": None}, 1),
    ],
)
def test_a_waiver_holds_only_where_it_is_written(check_tree, fields, status):
    assert check_tree(SHARED_BASE | config(**fields), ".").status == status


def test_the_config_is_found_from_below_and_a_platform_option_overrides_its_pools(check_tree):
    assert check_tree(SHARED_BASE | config(), "clusters/aws").status == 1
    assert check_tree({}, "clusters/aws", "--platform=kubeadm").status == 0


def test_a_variant_can_be_given_its_own_pool(check_tree):
    targets = [{"name": "cloud", "helm": {"values": GOOD}}]
    paths = [
        {"match": "fleet.yaml", "variants": ["cloud"], "pools": ["aws"]},
        {"match": "fleet.yaml", "variants": ["other clusters"], "pools": ["metal"]},
    ]
    bundle = {"helm": {"chart": "gpu-operator"}, "targetCustomizations": targets}
    result = check_tree({"fleet.yaml": bundle} | config(paths=paths), ".")
    assert (result.status, [it["pool"] for it in result.releases]) == (0, ["aws", "metal"])


def test_a_release_without_a_pool_is_not_passed_in_silence(check_tree):
    result = check_tree(SHARED_BASE | config(paths=PATHS[1:]), ".")
    assert (result.status, "release for clusters/aws no pool" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("pool: {}", "gpufleet.yaml:1: 'pool' is not a key of the file. Did you mean 'pools'?"),
        ("pools:\n  a:\n    platform: eks", "gpufleet.yaml:3: a.platform:"),
        ("pools: {a: {platform: k3s, kubernetes: 1.30}}", "in quotes"),
        ("pools: {a: {platform: k3s}}\npaths: [{match: a, pools: [b]}]", "'b' is not a pool"),
        ("paths: [{pools: []}]", "needs a match"),
        ("waive: [two-owner]", "Did you mean 'two-owners'"),
        ("waive: []\nwaive: []", "written twice"),
        ("- a", "must be a mapping"),
        ("ignore: [a]", "--platform: It is required"),
    ],
)
def test_a_mistake_in_the_config_is_named(check_tree, text, phrase):
    result = check_tree({"gpufleet.yaml": text, "r.yaml": flux()}, ".")
    assert (result.status, phrase in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("command", "file"),
    [
        ("--set toolkit.enabled=false,driver.enabled=true", "<--set>"),
        ("--set driver.enabled=true --set-json driver.enabled=false -f good.yaml", "<--set>"),
        ("""good.yaml --set-json 'driver={"enabled": true}'""", "<--set-json>"),
        ("""good.yaml --set-json '{"driver": {"enabled": true}}'""", "<--set-json>"),
        (
            "helm upgrade --install --wait gpu -n gpu --create-namespace nvidia/gpu-operator "
            "--password x --post-renderer y --version=v26.3.3 --values good.yaml,bad.yaml",
            "bad.yaml",
        ),
        ("helm install --generate-name nvidia/gpu-operator --set toolkit.enabled=false", None),
    ],
)
def test_a_helm_command_can_be_pasted(check_tree, command, file):
    files = {"good.yaml": GOOD, "bad.yaml": BAD}
    result = check_tree(files, "--platform=eks-al2023", *shlex.split(command))
    assert [place[:2] for place in result.places] == [("driver.enabled", file or "<command line>")]


@pytest.mark.parametrize(
    ("command", "phrase"),
    [
        ("--set driver.enabled", "--set number 1: it is not name=value"),
        ("--set a=1 --set b=hunter2,hunter2", "--set number 2: what follows a comma"),
        ("--set-json a=hunter2", "the value of a is not JSON"),
        ("--set a[99999]=1", "over 65,536"),
        ("--set-file a=missing", "missing cannot be read"),
        ("helm install web bitnami/nginx", "not the operator's chart"),
    ],
)
def test_a_command_that_helm_would_reject_is_refused(check_tree, command, phrase):
    result = check_tree({}, "--platform=k3s", *command.split())
    assert (result.status, phrase in result.stderr, "hunter2" in result.stderr) == (2, True, False)


def test_the_ci_formats_give_paths_from_the_top_of_the_repository(tmp_path):
    write_tree(tmp_path, {".git/HEAD": "", "a/r.yaml": flux(values=BAD), "a/b.yaml": "toolkit: ["})

    def run(name, path="."):
        return gpufleet(
            "check", path, "--platform=eks-al2023", f"--format={name}", cwd=tmp_path / "a"
        )

    github = run("github")
    assert github.returncode == 2
    assert "::error title=[two-owners] driver.enabled,file=a/r.yaml,line=11::" in github.stdout
    results = json.loads(run("sarif").stdout)["runs"][0]["results"]
    files = [it["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] for it in results]
    assert files == ["a/b.yaml", "a/r.yaml"]
    (invocation,) = json.loads(run("sarif", "b.yaml").stdout)["runs"][0]["invocations"]
    assert invocation["executionSuccessful"] is False


def test_the_pre_commit_hook_checks_the_whole_repository(check_tree):
    (hook,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    assert (hook["entry"].split()[:2], hook["pass_filenames"]) == (["gpufleet", "check"], False)
    assert check_tree(SHARED_BASE | config(), *hook["entry"].split()[2:]).status == 1
