"""`check` reads only the folder that it checks, or that folder's git repository."""

import os

import pytest

from support import write_tree

# If one of these is read, its key is reported as unknown.
VALUES = {"driver": {"fromOutside": 1}, "dcgmExporter": {"enabled": True}}
CHART = {"apiVersion": "v2", "name": "mine", "dependencies": [{"name": "gpu-operator"}]}


def helm_release(**spec):
    return {
        "apiVersion": "helm.toolkit.fluxcd.io/v2",
        "kind": "HelmRelease",
        "metadata": {"name": "gpu"},
        "spec": {"chart": {"spec": {"chart": "gpu-operator"}}, **spec},
    }


OUTSIDE = {
    "outside/values.yaml": VALUES,
    "outside/token": "fromOutside",
    "outside/chart/Chart.yaml": CHART,
    "outside/chart/values.yaml": {"gpu-operator": VALUES},
    "outside/base/release.yaml": helm_release(values=VALUES),
    "outside/part/kustomization.yaml": {
        "apiVersion": "kustomize.config.k8s.io/v1alpha1",
        "kind": "Component",
        "patches": [{"path": "../base/release.yaml"}],
    },
    "outside/envs/fromOutside.yaml": VALUES,
    "outside/locals.tf": "locals {\n  v = { driver = { fromOutside = 1 } }\n}\n",
    "outside/gpufleet.yaml": {"fromOutside": 1},
}


def terraform(body):
    return {"main.tf": f'resource "helm_release" "a" {{\n  chart = "gpu-operator"\n  {body}\n}}\n'}


def argo(**source):
    application = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Application"}
    return {"app.yaml": {**application, "spec": {"source": source}}}


def helmfile(**entry):
    return {"helmfile.yaml": {"releases": [{"name": "a", "chart": "nvidia/gpu-operator", **entry}]}}


def kustomization(release=None, **fields):
    own = {"resources": ["release.yaml"], **fields}
    return {"kustomization.yaml": own, "release.yaml": release or helm_release()}


def link(target):
    return lambda path: path.symlink_to(target)


FILE, PATCH = "../outside/values.yaml", "../outside/base/release.yaml"
WAYS = {
    "file": terraform(f'values = [file("{FILE}")]'),
    "absolute": terraform('values = [file("TOP/outside/values.yaml")]'),
    "templatefile": terraform(f'values = [templatefile("${{path.module}}/{FILE}", {{}})]'),
    "set": terraform('set = [{ name = "mig.strategy", value = file("../outside/token") }]'),
    "locals": {**terraform("values = [yamlencode(local.v)]"), "l.tf": link("../outside/locals.tf")},
    "override": {**terraform(""), "override.tf": link("../outside/locals.tf")},
    "argo": argo(chart="gpu-operator", helm={"valueFiles": [f"$values/{FILE}"]}),
    "argo-chart": argo(path="../outside/chart"),
    "argo-folder": argo(path="../outside/base"),
    "flux": {
        "a.yaml": helm_release(chart={"spec": {"chart": "./gpu-operator", "valuesFiles": [FILE]}})
    },
    "helmfile": helmfile(values=[FILE]),
    "helmfile-pattern": helmfile(values=["../outside/envs/*"]),
    "helmfile-environment": helmfile(values=["../outside/envs/{{ .Environment.Name }}.yaml"]),
    "helmfile-chart": helmfile(chart="../outside/chart"),
    "fleet": {"fleet.yaml": {"helm": {"chart": "gpu-operator", "valuesFiles": [FILE]}}},
    "resource": kustomization(resources=[PATCH]),
    "base": kustomization(resources=["../outside/base"]),
    "component": kustomization(components=["../outside/part"]),
    "patch": kustomization(patches=[{"path": PATCH}]),
    "aimed-patch": kustomization(patches=[{"path": PATCH, "target": {"kind": "HelmRelease"}}]),
    "generator": kustomization(
        helm_release(valuesFrom=[{"kind": "ConfigMap", "name": "v"}]),
        configMapGenerator=[{"name": "v", "files": [FILE]}],
    ),
    "helm-charts": kustomization(helmCharts=[{"name": "gpu-operator", "valuesFile": FILE}]),
    "linked-file": {"values.yaml": link(FILE)},
    "linked-folder": {**helmfile(values=["in/values.yaml"]), "in": link("../outside")},
    "linked-defaults": {"Chart.yaml": CHART, "values.yaml": link("../outside/chart/values.yaml")},
    "linked-config": {**helmfile(), "gpufleet.yaml": link("../outside/gpufleet.yaml")},
}


@pytest.fixture
def check_inside(check_tree, tmp_path):
    """Writes the files into `repo`, which has the folder `outside` beside it."""

    def run(files, *arguments, has_git=True):
        (tmp_path / ".git").rmdir()
        (tmp_path / ("repo/.git" if has_git else "repo")).mkdir(parents=True)
        for name, content in files.items():
            if callable(content):
                content(tmp_path / "repo" / name)
            else:
                is_text = isinstance(content, str)
                text = content.replace("TOP", str(tmp_path)) if is_text else content
                write_tree(tmp_path / "repo", {name: text})
        return check_tree(OUTSIDE, *(arguments or ["repo"]), "--platform=kubeadm")

    return run


@pytest.mark.parametrize("has_git", [True, False])
@pytest.mark.parametrize("way", WAYS)
def test_a_file_outside_is_named_and_not_read(way, has_git, check_inside):
    result = check_inside(WAYS[way], has_git=has_git)
    assert "fromOutside" not in str(vars(result))
    assert "not read" in result.said


def test_the_whole_repository_is_read_for_a_folder_in_it(check_inside):
    files = {"a/main.tf": terraform('values = [file("../b/v")]')["main.tf"], "b/v": VALUES}
    assert "fromOutside" in check_inside(files, "repo/a").said


def test_gits_own_folder_is_not_read(check_inside):
    result = check_inside({**terraform('values = [file(".git/config")]'), ".git/config": VALUES})
    assert "fromOutside" not in result.said


@pytest.mark.parametrize(
    "arguments",
    [
        ["outside/values.yaml", "repo"],
        ["repo/linked.yaml"],
        ["repo", "--set-file=mig.strategy=outside/token"],
        ["repo", "--config=outside/gpufleet.yaml"],
    ],
)
def test_a_file_on_the_command_line_is_read(arguments, check_inside):
    files = {**helmfile(values=[FILE]), "linked.yaml": link(FILE)}
    assert "fromOutside" in check_inside(files, *arguments).said


def test_naming_a_values_file_does_not_open_its_folder(check_inside):
    result = check_inside(WAYS["set"], "repo", "-f", "outside/values.yaml")
    assert "cannot be" not in result.said


def test_a_config_file_above_a_folder_without_git_is_named_and_not_read(check_inside, tmp_path):
    write_tree(tmp_path, {"gpufleet.yaml": {"fromOutside": 1}})
    result = check_inside(helmfile(), has_git=False)
    assert "fromOutside" not in result.said
    assert "--config" in result.said


def test_a_folder_outside_is_not_walked(check_inside, monkeypatch):
    walked, walk = [], os.walk
    monkeypatch.setattr(os, "walk", lambda top, **how: walked.append(top) or walk(top, **how))
    check_inside(WAYS["base"])
    assert not any("outside" in top for top in walked)
