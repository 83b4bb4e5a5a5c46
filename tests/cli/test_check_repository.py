"""Several releases in one run: what stays apart, what merges, and what a folder's scan finds."""

import os

import pytest
import yaml

from support.gitops import (
    BAD,
    GOOD,
    OFF,
    ON,
    argo,
    config_map,
    flux,
    flux_kustomization,
    flux_patch,
    helm_chart,
    manifest,
)

FROM_MAP = [{"kind": "ConfigMap", "name": "v"}]
POLICY = manifest("ClusterPolicy", api="nvidia.com/v1", **BAD)
UNRELATED = {
    "README.md": "gpu-operator",
    "broken.yaml": "a: [",
    "list.yaml": "- a\n",
    "latin.yaml": "# é\n".encode("latin-1"),
    "huge.json": "[" + "0," * 3_000_000 + "0]",
    "web/values.yaml": {"image": "nginx", "operator": {"replicas": 1}, "port": 80, "tls": True},
    "web/templates/a.yaml": "{{- if .Values.a }}\nkind: ConfigMap\n{{ toYaml . }}: [\n",
    "web/release.yaml": flux("nginx", values=ON) | {"metadata": {"name": "web"}},
    "nvidia/plugin.yaml": {"gfd": {"enabled": True}, "nfd": {"enabled": True}, "config": {}},
    "kyverno.yaml": manifest("ClusterPolicy", api="kyverno.io/v1"),
    "main.tf": 'resource "helm_release" "web" {{{',
    "node_modules/a/gpu-operator/values.yaml": BAD,
}


@pytest.mark.parametrize(
    "faulty",
    [flux(values=BAD), argo(valuesObject=BAD), helm_chart(values=BAD), POLICY],
    ids=lambda item: item["kind"],
)
def test_a_correct_release_does_not_hide_a_faulty_one(check, faulty):
    good = flux(values=GOOD)
    assert [f["file"] for f in check("eks-al2023", faulty, good).errors] == ["1.yaml"]
    assert [f["file"] for f in check("eks-al2023", good, faulty).errors] == ["2.yaml"]
    assert len(check("eks-al2023", yaml.safe_dump_all([faulty, good])).errors) == 1


def test_a_patch_merges_into_the_release_before_it(check):
    result = check(
        "eks-al2023", flux(values=BAD), flux_patch(OFF), flux(values=GOOD), flux_patch(ON)
    )
    assert (result.places, len(result.releases)) == ([("driver.enabled", "4.yaml", 8)], 2)


def test_a_patch_alone_proves_nothing_about_the_keys_that_it_leaves_out(check):
    result = check("eks-al2023", flux_patch(OFF))
    assert (result.status, "this patch changes" in result.said) == (0, True)


def test_plain_files_go_with_the_releases_after_them_and_the_last_ones_with_all(check):
    assert check("eks-al2023", GOOD, flux(), argo()).findings == []
    assert check("eks-al2023", flux(), argo(), GOOD).findings == []
    assert [f["file"] for f in check("eks-al2023", GOOD, flux(), BAD, argo()).errors] == ["3.yaml"]


def test_a_scan_finds_the_releases_and_says_nothing_of_unrelated_files(check_tree, tmp_path):
    os.mkfifo(tmp_path / "pipe.yaml")
    (tmp_path / "loop").symlink_to(tmp_path)
    files = {"a/r.YML": flux(values=BAD), "b/values.yaml": BAD, "c/p.yaml": POLICY, **UNRELATED}
    result = check_tree(files)
    assert [f["file"] for f in result.findings] == ["a/r.YML", "b/values.yaml", "c/p.yaml"]
    assert (result.status, result.stderr) == (1, "")


def test_a_scan_that_finds_nothing_does_not_pass(check_tree):
    result = check_tree(UNRELATED)
    assert (result.status, "no values for the gpu-operator chart" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    "broken", [yaml.safe_dump(flux()) + "  values: [", "toolkit:\n\tenabled: false\n"]
)
def test_a_broken_release_is_refused_and_the_others_are_still_checked(check_tree, broken):
    result = check_tree({"a/r.yaml": broken, "b/r.yaml": flux(values=BAD)})
    assert result.status == 2
    assert [(f["rule"], f["file"]) for f in result.errors] == [
        ("cannot-run", "a/r.yaml"),
        ("two-owners", "b/r.yaml"),
    ]


@pytest.mark.parametrize(
    "files",
    [
        {"tasks.yml": [{"kubernetes.core.helm": {"chart_ref": "nvidia/gpu-operator"}}]},
        {"install.sh": "helm upgrade --install gpu \\\n  nvidia/gpu-operator\n"},
        {"each.tf": '# gpu-operator\nresource "helm_release" "a" {\nchart = each.key\n}'},
        {"module.tf": 'module "gpu" {\n  chart = "gpu-operator"\n}\n'},
    ],
)
def test_a_release_in_a_form_that_is_not_read_is_mentioned(check_tree, files):
    (finding,) = check_tree({"r.yaml": flux(values=GOOD), **files}).findings
    assert (finding["rule"], finding["file"]) == ("passed-over", *files)


def test_a_copy_of_the_chart_is_not_checked_as_a_release(check_tree):
    chart = {
        "c/Chart.yaml": {"apiVersion": "v2", "name": "gpu-operator", "version": "v26.3.3"},
        "c/values.yaml": BAD,
        "c/templates/clusterpolicy.yaml": yaml.safe_dump(POLICY) + "  {{ toYaml . }}\n",
    }
    assert check_tree({**chart, "r.yaml": flux(values=GOOD)}).findings == []
    assert check_tree({"r.yaml": flux("./c")}).places == [("driver.enabled", "c/values.yaml", 2)]


def test_each_cluster_gets_its_own_config_map(check_tree):
    files = {f"{name}/apps/r.yaml": flux(valuesFrom=FROM_MAP) for name in "abc"}
    for name, values in {"a": GOOD, "b": BAD}.items():
        files[f"{name}/config/v.yaml"] = config_map("v", **{"values.yaml": yaml.safe_dump(values)})
    result = check_tree(files)
    assert [f["file"] for f in result.errors] == ["b/config/v.yaml"]
    assert [f["file"] for f in result.findings if f["rule"] == "values-not-read"] == [
        "c/apps/r.yaml"
    ]


def test_an_nvidia_driver_goes_with_the_nearest_release(check_tree):
    values = {"driver": {"nvidiaDriverCRD": {"enabled": True, "deployDefaultCR": False}}}
    files = {f"{name}/r.yaml": flux(values=values) for name in "ab"}
    files["a/d.yaml"] = manifest("NVIDIADriver", "d", version="580.173.02")
    result = check_tree(files, ".", "--platform=kubeadm")
    has_driver = [any("driver" in name for name in it["daemonsets"]) for it in result.releases]
    assert has_driver == [True, False]


def test_a_loose_file_is_checked_on_top_of_the_values_yaml_beside_it(check_tree):
    files = {"gpu/values.yaml": {"toolkit": {"enabled": False}}}
    result = check_tree({**files, "gpu/values-a.yaml": OFF, "gpu/values-b.yaml": ON})
    assert result.places == [("driver.enabled", "gpu/values-b.yaml", 2)]


def test_a_loose_file_that_a_template_may_name_is_not_taken_for_all_the_values(check_tree):
    main = argo(valueFiles=["$git/gpu/{{name}}.yaml"], valuesObject={"toolkit": GOOD["toolkit"]})
    assert check_tree({"app.yaml": main, "gpu/a.yaml": OFF}).errors == []


def base(**spec):
    return {"base/r.yaml": flux(**spec), "base/kustomization.yaml": {"resources": ["r.yaml"]}}


def operation(value):
    patch = [{"op": "replace", "path": "/spec/values/driver/enabled", "value": value}]
    return {"target": {"kind": "HelmRelease", "name": "gpu-.*"}, "patch": yaml.safe_dump(patch)}


def overlay(name, **fields):
    return {f"{name}/kustomization.yaml": {"resources": ["../base"], **fields}}


def test_each_overlay_is_a_release_and_its_base_is_not(check_tree):
    files = {
        **base(values=BAD),
        **overlay("a", patches=[{"path": "p.yaml"}]),
        "a/p.yaml": flux(values=OFF),
        **overlay("b", patches=[operation(False)]),
        **overlay("c", components=["../off"]),
        "off/kustomization.yaml": {"kind": "Component", "patches": [operation(False)]},
        **overlay("d"),
        **overlay("e"),
        "f/apps.yaml": flux_kustomization("./base", patches=[operation(False)]),
    }
    result = check_tree(files)
    assert [it["variant"] for it in result.releases] == [*"abcde", "f/apps.yaml"]
    assert [(f["file"], f["variants"]) for f in result.findings] == [("base/r.yaml", ["d", "e"])]
    assert check_tree({}, "a/kustomization.yaml", "--platform=eks-al2023").findings == []


def test_a_base_that_the_user_names_is_checked_by_itself_too(check_tree):
    result = check_tree({**base(values=BAD), **overlay("a", patches=[operation(False)])})
    assert (result.status, "base/kustomization.yaml was checked only" in result.said) == (0, True)
    assert check_tree({}, "base", "a", "--platform=eks-al2023").status == 1


def test_loose_values_are_found_in_flow_style(check_tree):
    assert check_tree({"a.yaml": "{toolkit: {enabled: false}}"}).status == 1


def test_a_finding_is_in_the_patch_that_causes_it(check_tree):
    files = {**base(values=GOOD), **overlay("a", patchesStrategicMerge=["p.yaml"])}
    result = check_tree(
        {**files, "a/p.yaml": flux_patch(ON), **overlay("b", patches=[operation(True)])}
    )
    assert result.places == [
        ("driver.enabled", "a/p.yaml", 8),
        ("driver.enabled", "b/kustomization.yaml", 7),
    ]


def test_a_generated_config_map_belongs_to_its_overlay(check_tree):
    generator = [{"name": "v", "files": ["values.yaml=own.yaml"]}]
    files = {**base(valuesFrom=FROM_MAP), "a/own.yaml": GOOD, "b/own.yaml": BAD, **overlay("c")}
    files |= overlay("a", configMapGenerator=generator) | overlay("b", configMapGenerator=generator)
    result = check_tree(files)
    assert result.places == [("driver.enabled", "b/own.yaml", 2)]
    assert [f["variants"] for f in result.findings if f["rule"] == "values-not-read"] == [["c"]]


@pytest.mark.parametrize(
    ("fields", "phrase"),
    [
        ({"resources": ["../base", "."]}, "includes itself"),
        ({"patches": [{**operation(1), "patch": "- {op: remove, path: /a/b}"}]}, "does not apply"),
        ({"patches": [{"target": {"kind": "HelmRelease"}, "path": "no.yaml"}]}, "is missing"),
    ],
)
def test_an_overlay_that_cannot_be_built_is_refused(check_tree, fields, phrase):
    result = check_tree({**base(values=GOOD), **overlay("a", **fields)})
    assert (result.status, phrase in result.stderr) == (2, True)


def test_overlays_that_double_at_each_level_are_refused(check_tree):
    files, below = base(values=GOOD), ["../base"]
    for level in range(30):
        for side in "ab":
            fields = {"resources": below, "patches": [operation(False)]}
            files[f"{side}{level}/kustomization.yaml"] = fields
        below = [f"../a{level}", f"../b{level}"]
    result = check_tree(files)
    assert (result.status, "expand to over" in result.stderr) == (2, True)
