"""Each tool's way of keeping values: which place wins, and what is passed over."""

import pytest
import yaml

from gpufleet.core.inputs.files import STDIN, Files
from gpufleet.core.inputs.gathering import gather
from support import cases
from support.gitops import (
    BAD,
    GOOD,
    OFF,
    ON,
    argo,
    config_map,
    flux,
    helm_chart,
    manifest,
    umbrella,
)

AL2023 = "--platform=eks-al2023"


def fleet(customizations=None, **helm):
    return {"helm": {"chart": "gpu-operator", **helm}, "targetCustomizations": customizations}


def helmfile(templates=None, **release):
    entry = {"name": "gpu", "chart": "nvidia/gpu-operator", **release}
    return {"templates": templates, "releases": [{"name": "a", "chart": "b/c"}, entry]}


def kustomize(**chart):
    return {
        "helmCharts": [{"name": "other", "valuesInline": ON}, {"name": "gpu-operator", **chart}]
    }


def application_set(generators, **helm):
    return manifest(
        "ApplicationSet", generators=generators, template={"spec": argo(**helm)["spec"]}
    )


def from_git(path, **helm):
    return manifest("Application", source={"path": path, "helm": helm})


@pytest.mark.parametrize(
    "case", [*cases("file-forms"), *cases("file-forms-2")], ids=lambda case: case["id"]
)
def test_a_recorded_form_gets_its_verdict(check_tree, case):
    result = check_tree(case["files"], *case["args"])
    assert result.status == case["exit"]
    assert case.get("says", "") in result.said
    if "error_on" in case:
        assert case["error_on"] in [finding["key"] for finding in result.errors]


SET_ON = [{"name": "driver.enabled", "value": "true"}]
FROM_MAP = {"kind": "ConfigMap", "name": "v", "valuesKey": "on"}
# In each, good.yaml is overridden so that the driver is on. The name is the file that does it.
WINNERS = {
    "Fleet's file over inline": (fleet(values=GOOD, valuesFiles=["on.yaml"]), "on.yaml"),
    "Fleet's later file": (fleet(valuesFiles=["good.yaml", "on.yaml"]), "on.yaml"),
    "helmfile's later item": (helmfile(values=[GOOD, "on.yaml"]), "on.yaml"),
    "helmfile's inline item": (helmfile(values=["good.yaml", ON]), "main.yaml"),
    "helmfile's set": (helmfile(set=SET_ON, values=["good.yaml"]), "main.yaml"),
    "helmfile's template": (
        helmfile({"t": {"values": ["good.yaml"]}}, inherit=[{"template": "t"}], values=["on.yaml"]),
        "on.yaml",
    ),
    "helmfile's own name": (
        helmfile(name="on", values=[GOOD, "{{`{{ .Release.Name }}`}}.yaml"]),
        "on.yaml",
    ),
    "Kustomize's inline": (kustomize(valuesFile="good.yaml", valuesInline=ON), "main.yaml"),
    "Kustomize's merge": (
        kustomize(valuesFile="on.yaml", valuesInline=GOOD, valuesMerge="merge"),
        "on.yaml",
    ),
    "Kustomize's additional file": (
        kustomize(valuesInline=GOOD, additionalValuesFiles=["on.yaml"]),
        "on.yaml",
    ),
    "Argo's files": (argo(valueFiles=["$git/app/good.yaml", "$git/app/on.yaml"]), "on.yaml"),
    "Argo's optional file": (
        argo(
            valueFiles=[f"$git/app/{n}.yaml" for n in ("good", "on", "no")],
            ignoreMissingValueFiles=True,
        ),
        "on.yaml",
    ),
    "Flux's targetPath": (
        (
            flux(values=GOOD, valuesFrom=[{**FROM_MAP, "targetPath": "driver.enabled"}]),
            config_map("v", on="true"),
        ),
        "main.yaml",
    ),
    "k3s's values": (helm_chart(values=ON, valuesContent=yaml.safe_dump(GOOD)), "main.yaml"),
}


@pytest.mark.parametrize("given", ["app/main.yaml", "."])
@pytest.mark.parametrize("name", WINNERS)
def test_the_place_that_wins_is_the_tools_own(check_tree, name, given):
    main, winner = WINNERS[name]
    files = {"app/main.yaml": main, "app/on.yaml": ON}
    if "good.yaml" in str(main):
        files["app/good.yaml"] = GOOD
    result = check_tree(files, given, AL2023)
    assert result.found == [("two-owners", "error", "driver.enabled")]
    assert result.errors[0]["file"] == f"app/{winner}"


@pytest.mark.parametrize(
    "main",
    [
        fleet(valuesFiles=["missing.yaml"]),
        argo(valueFiles=["$git/.git/missing.yaml"], ignoreMissingValueFiles=True),
        fleet(values=BAD, valuesFrom=[{"secretKeyRef": {"name": "missing"}}]),
        helmfile(values=["missing/{{ .Environment.Name }}.yaml"]),
        helmfile(values=[BAD], secrets=["missing.yaml"]),
        helmfile(inherit=[{"template": "missing"}]),
        kustomize(valuesFile="https://user:hunter2@example.test/missing.yaml?token=hunter2"),
        application_set([{"clusters": {}}], valueFiles=["$git/missing/{{name}}.yaml"]),
    ],
)
def test_values_that_cannot_be_followed_are_named_and_prove_no_error(check_tree, main):
    result = check_tree({"main.yaml": main}, "main.yaml", AL2023)
    (gap,) = [f for f in result.findings if f["rule"] == "values-not-read"]
    assert (result.status, "missing" in gap["message"], bool(gap["line"])) == (0, True, True)
    assert "hunter2" not in result.said


PATCH = [{"op": "replace", "path": "/spec/driver/enabled", "value": False}]


@pytest.mark.parametrize(
    ("main", "word"),
    [
        (flux(values=BAD, postRenderers=[{"patch": str(PATCH)}]), "postRenderers"),
        (helmfile(values=[BAD], jsonPatches=[{"patch": PATCH}]), "jsonPatches"),
        (helmfile(values=[BAD], installed=False), "installed is false"),
        (
            {
                **kustomize(valuesInline=BAD),
                "patches": [{"target": {"kind": "ClusterPolicy"}, "patch": str(PATCH)}],
            },
            "patch of the ClusterPolicy",
        ),
        (argo(values=yaml.safe_dump(BAD), valuesObject=GOOD), "ignores helm.values"),
    ],
)
def test_what_is_passed_over_is_mentioned_and_an_error_that_it_may_undo_is_a_warning(
    check_tree, main, word
):
    result = check_tree({"main.yaml": main}, "main.yaml", AL2023)
    assert (result.status, word in result.said) == (0, True)


@pytest.mark.parametrize(
    ("main", "expected"),
    [
        (helmfile(set=[{"name": "a", "value": "{b,c}"}]), "{b,c}"),
        (helmfile(set=[{"name": "a", "values": [1, "b"]}]), [1, "b"]),
        (helmfile(setString=[{"name": "a", "value": 5}]), "5"),
        (argo(parameters=[{"name": "a", "value": "{b,c}"}]), ["b", "c"]),
        (argo(parameters=[{"name": "a", "value": "b,c"}]), "b,c"),
    ],
)
def test_a_parameter_is_escaped_as_its_tool_escapes_it(main, expected):
    (release,) = gather([STDIN], Files(yaml.safe_dump(main).encode())).releases
    assert release.values == {"a": expected}


def test_a_post_renderer_of_something_else_leaves_the_error(check):
    assert check("eks-al2023", flux(values=BAD, postRenderers=[{"patch": "labels"}])).status == 1


def variants_with_errors(result):
    return [name for finding in result.errors for name in finding["variants"]]


def test_each_fleet_customization_is_a_release(check_tree):
    targets = [
        {"name": "a", "helm": {"values": ON}},
        {"name": "b", "helm": {"version": "v25.10.1"}},
        {"name": "c", "helm": {"values": ON}, "doNotDeploy": True},
    ]
    result = check_tree({"fleet.yaml": fleet(targets, values=GOOD)})
    assert variants_with_errors(result) == ["a"]
    checked = [(it["variant"], it["chart_version"]) for it in result.releases]
    assert checked == [("a", None), ("b", "v25.10.1"), ("other clusters", None)]


def test_fleets_base_is_not_checked_when_a_customization_takes_every_cluster(check_tree):
    targets = [{"name": "all", "clusterSelector": {}, "helm": {"values": OFF}}]
    assert check_tree({"fleet.yaml": fleet(targets, values=BAD)}).findings == []


@pytest.mark.parametrize("parameter", ["{{cluster}}", "{{ .cluster }}"])
def test_each_element_of_an_application_set_is_a_release(check_tree, parameter):
    generators = [{"list": {"elements": [{"cluster": "a"}, {"cluster": "b"}]}}]
    main = application_set(generators, valueFiles=[f"$git/values/{parameter}.yaml"])
    result = check_tree({"set.yaml": main, "values/a.yaml": GOOD, "values/b.yaml": BAD})
    assert (variants_with_errors(result), len(result.releases)) == (["b"], 2)


@pytest.mark.parametrize(
    ("kind", "source"),
    [
        ("OCIRepository", {"url": "oci://r.test/gpu-operator", "ref": {"semver": "~25.10.0"}}),
        ("HelmChart", {"chart": "gpu-operator", "version": "~25.10.0"}),
    ],
)
def test_a_chart_ref_decides_which_chart_it_is(check_tree, kind, source):
    def files(spec):
        return {
            "sources/s.yaml": manifest(kind, "s", "source.toolkit.fluxcd.io/v1", **spec),
            "apps/r.yaml": manifest("HelmRelease", "r", chartRef={"kind": kind, "name": "s"}),
        }

    assert [it["chart_version"] for it in check_tree(files(source)).releases] == ["~25.10.0"]
    assert check_tree(files({"url": "oci://r.test/nginx", "chart": "nginx"})).status == 2


@pytest.mark.parametrize(
    "main",
    [
        from_git("charts/stack", valueFiles=["prod.yaml"]),
        {"helm": {"chart": "charts/stack", "valuesFiles": ["charts/stack/prod.yaml"]}},
        helmfile(chart="./charts/stack", values=["charts/stack/prod.yaml"]),
        {},
    ],
)
def test_an_umbrella_chart_gives_its_version_its_defaults_and_its_alias(check_tree, main):
    result = check_tree(
        {
            "main.yaml": main,
            "charts/stack/Chart.yaml": umbrella(alias="gpu-operator"),
            "charts/stack/values.yaml": {"gpu-operator": GOOD},
            "charts/stack/prod.yaml": {"gpu-operator": ON},
        }
    )
    assert result.places == [("driver.enabled", "charts/stack/prod.yaml", 3)]
    assert [it["chart_version"] for it in result.releases] == ["v26.3.3"]


def test_a_matrix_joins_its_lists(check_tree):
    lists = [[{"cluster": "a"}, {"cluster": "b"}], [{"chart": "gpu-operator"}, {"chart": "web"}]]
    main = application_set(
        [{"matrix": {"generators": [{"list": {"elements": it}} for it in lists]}}]
    )
    main["spec"]["template"]["spec"]["source"]["chart"] = "{{chart}}"
    assert [it["variant"] for it in check_tree({"set.yaml": main}).releases] == ["a", "b"]


def test_each_helmfile_environment_with_a_file_is_a_release(check_tree):
    main = helmfile(values=["v/common.yaml", "v/{{ .Environment.Name }}.yaml"])
    files = {"helmfile.yaml": main, "v/common.yaml": GOOD, "v/dev.yaml": OFF, "v/prod.yaml": ON}
    result = check_tree(files)
    assert (variants_with_errors(result), len(result.releases)) == (["prod"], 2)


@pytest.mark.parametrize(
    "others",
    [
        {"envs/prod/values.yaml": {"gpu-operator": GOOD}},
        {"set.yaml": from_git("{{path}}", valueFiles=["../{{name}}.yaml"])},
        {"envs/prod/values.yaml": {"gpu-operator": OFF}, "other/Chart.yaml": umbrella()},
    ],
)
def test_an_umbrella_chart_is_not_judged_bare_if_other_files_may_complete_it(check_tree, others):
    assert check_tree({"chart/Chart.yaml": umbrella(), **others}).status == 0


@pytest.mark.parametrize(
    "main",
    [
        argo(parameters=[*SET_ON, {"name": "driver.licensingConfig.token", "value": "hunter2"}]),
        flux(values={"toolkit": {"env": [{"name": "PROXY", "value": "http://u:hunter2@proxy"}]}}),
        flux(values={"driver": {"licensingConfig": {"token": "hunter2"}}}),
        flux(values={"toolkit": {"env": [{"name": "API_KEY", "value": "hunter2"}]}}),
    ],
)
def test_a_fix_does_not_repeat_a_credential(check, main):
    findings = check("k3s", main).findings
    assert (bool(findings), "hunter2" in str(findings)) == (True, False)


def test_values_beside_an_umbrellas_key_do_not_reach_the_operator(check_tree):
    result = check_tree({"Chart.yaml": umbrella(alias="gpu"), "values.yaml": GOOD})
    assert (result.status, "toolkit is not under gpu" in result.said) == (1, True)


def test_an_empty_helmfile_is_not_the_charts_defaults(check_tree):
    assert check_tree({"helmfile.yaml": ""}, "helmfile.yaml", AL2023).status == 2


def test_another_vendors_chart_of_the_same_name_is_not_checked(check_tree):
    source = {"chart": "gpu-operator", "repoURL": "https://rocm.github.io/gpu-operator"}
    assert check_tree({"a.yaml": manifest("Application", source=source)}).status == 2


HELMFILE = "releases:\n- name: gpu\n  chart: nvidia/gpu-operator\n  values:\n  - v.yaml.gotmpl\n"
TEMPLATE = "toolkit:\n  enabled: false\ndriver:\n  enabled: {}\n"


def test_a_template_is_read_if_only_its_values_are_open(check_tree):
    files = {"helmfile.yaml.gotmpl": f"{{{{ if .Values.gpu }}}}\n{HELMFILE}{{{{ end }}}}\n"}
    result = check_tree({**files, "v.yaml.gotmpl": TEMPLATE.format("{{ .Values.on }}")})
    assert (result.status, "driver.enabled is not known" in result.said) == (0, True)
    assert check_tree({"v.yaml.gotmpl": TEMPLATE.format("true")}).status == 1


@pytest.mark.parametrize(
    ("files", "place"),
    [
        ({"v.yaml.gotmpl": "{{ if .Values.a }}\ngfd: {}\n{{ end }}\n"}, "v.yaml.gotmpl:1:"),
        ({"helmfile.yaml": f"{HELMFILE}  {{{{ toYaml .Values.more }}}}\n"}, "helmfile.yaml:6:"),
    ],
)
def test_a_template_that_decides_the_keys_is_refused_by_name(check_tree, files, place):
    result = check_tree({"helmfile.yaml": HELMFILE, **files})
    assert (result.status, place in result.stderr, "template" in result.stderr) == (2, True, True)


@pytest.mark.parametrize(
    "content",
    [
        {"replicaCount": 2, "image": {"tag": "1"}, "service": {"port": 80}},
        {"services": {"gpu": {"image": "nvidia/cuda"}}},
        {"config": {"gpufleet:program": "eks"}},
        {"gfd": {"enabled": True}, "runtimeClassName": "nvidia", "config": {"name": "a"}},
        {"version": "v1", "sharing": {"timeSlicing": {}}},
    ],
)
def test_a_file_of_something_else_is_refused_unless_that_is_waived(check, content):
    result = check("kubeadm", GOOD, content)
    assert (result.status, "2.yaml: its keys are not those" in result.stderr) == (2, True)
    assert check("kubeadm", content, options="--waive not-operator-values").status == 0


@pytest.mark.parametrize(
    "content", [{"drivers": {"enabled": False}}, {"driver.enabled": False}, {"tolerations": []}]
)
def test_misplaced_keys_are_still_the_operators_values(check, content):
    assert "unknown-key" in [f["rule"] for f in check("kubeadm", content).findings]
