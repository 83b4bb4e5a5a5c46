"""Values inside another tool's object: what is read, what is not, and how a fix is written."""

import pytest
import yaml

from gpufleet.core.values import merge
from gpufleet.core.yaml_text import MAX_EVENTS
from support.gitops import argo, flux, helm_chart, manifest

OFF = {"driver": {"enabled": False}, "toolkit": {"enabled": False}}
NOT_READ = ("values-not-read", "warning", "valuesFrom")

REFERRING = [
    flux(valuesFrom=[{"kind": "Secret", "name": "more"}]),
    argo(valueFiles=["$values/prod.yaml"]),
    helm_chart(valuesSecrets=[{"name": "more"}]),
    manifest("HelmChartConfig"),
    manifest("Application", source={"path": "charts/gpu-operator"}),
]


@pytest.mark.parametrize("wrapper", REFERRING)
def test_unset_keys_are_warnings_until_the_other_values_are_passed(check, wrapper):
    alone = check("talos", wrapper)
    assert alone.status == 0
    assert {NOT_READ, ("two-owners", "warning", "driver.enabled")} <= set(alone.found)
    passed = check("talos", {"toolkit": {"enabled": False}}, wrapper)
    assert NOT_READ not in passed.found
    assert [f["key"] for f in passed.errors] == ["driver.enabled"]


def test_a_key_that_is_set_stays_an_error_beside_unread_values(check):
    wrapper = argo(valueFiles=["a.yaml"], valuesObject={"driver": {"enabled": True}})
    assert [f["key"] for f in check("talos", wrapper).errors] == ["driver.enabled"]


def test_a_passed_file_stands_for_the_place_of_its_name(check):
    (finding,) = check("eks-al2023", OFF, argo(valueFiles=["a.yaml", "env/1.yaml"])).findings
    assert "a.yaml" in finding["message"]


@pytest.mark.parametrize(
    "inputs",
    [
        [argo(valuesObject={"gpu-operator": OFF})],
        [argo(values=yaml.safe_dump({"gpu-operator": OFF}))],
        [argo(parameters=[{"name": f"gpu-operator.{k}.enabled", "value": "false"} for k in OFF])],
        [flux("./charts/gpu-operator", values={"gpu-operator": OFF})],
        [helm_chart(set={"driver.enabled": "false", "toolkit.enabled": "false"})],
        [manifest("HelmChartConfig", valuesContent=yaml.safe_dump(OFF)), helm_chart()],
        [flux(values=OFF), manifest("ConfigMap", name=["a"])],
        [flux(values=OFF), "apiVersion: v1\nkind: Service\nspec: {type: a, type: b}"],
    ],
)
def test_good_values_draw_nothing_however_they_are_wrapped(check, inputs):
    assert check("eks-al2023", *inputs).findings == []


@pytest.mark.parametrize(
    ("chart", "status"),
    [
        ("nvidia/gpu-operator", 0),
        ("https://example.test/gpu-operator-v26.7.0.tgz", 0),
        ("fake-gpu-operator", 2),
        ("gpu-operator-charts", 2),
    ],
)
def test_only_nvidias_chart_is_checked(check, chart, status):
    assert check("kubeadm", flux(chart)).status == status


def test_flux_variables_are_passed_over(check):
    driver = {"enabled": "${ON}", "version": "${VERSION}"}
    assert check("kubeadm", flux(values={"driver": driver, "mig": "${MIG}"})).findings == []
    assert check("rke2", flux(values={"toolkit": {"enabled": "${ON}"}})).errors == []
    errors = check("talos", flux(values={"driver": driver})).errors
    assert [f["key"] for f in errors] == ["toolkit.enabled"]
    assert check("kubeadm", {"driver": driver}).status == 1


def test_a_fix_keeps_flux_variables(check):
    values = {"toolkit": {"env": [{"name": "A", "value": "${A}"}]}}
    assert "${A}" in check("rke2", flux(values=values)).errors[0]["fix_yaml"]


@pytest.mark.parametrize(
    "wrapper",
    [
        helm_chart(),
        helm_chart(valuesContent=""),
        helm_chart(set={"toolkit.env[0].name": "A", "toolkit.env[0].value": "b"}),
        argo(),
        argo(parameters=[{"name": "toolkit.env[0].name", "value": "A"}]),
    ],
)
def test_a_fix_works_when_merged_into_its_wrapper(check, wrapper):
    (finding,) = check("rke2", wrapper).errors
    fixed = merge(wrapper, yaml.safe_load(finding["fix_yaml"]))
    assert isinstance(fixed["spec"].get("valuesContent", ""), str)
    assert "values" not in fixed["spec"].get("source", {}).get("helm", {})
    assert check("rke2", fixed).errors == []


def test_an_unset_key_is_not_placed_at_a_parameter(check):
    text = (
        "apiVersion: v1\nkind: Application\nspec:\n  source:\n    chart: gpu-operator\n    helm:\n"
        "      values: 'gfd: {}'\n      parameters: [{name: toolkit.version, value: v1.19.0}]\n"
    )
    assert [f["line"] for f in check("rke2", text).errors] == [7]


def test_the_size_limit_counts_all_files_and_the_strings_in_them(check):
    half = "extraObjects:\n" + "- 1\n" * (MAX_EVENTS // 2)
    result = check("kubeadm", half, helm_chart(valuesContent=half))
    assert (result.status, "YAML tokens" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("kind", "spec", "release"),
    [
        ("HelmRelease", {"chart": {"spec": {"chart": "gpu-operator"}}}, "mine"),
        ("HelmRelease", {"chart": {"spec": {"chart": "gpu-operator"}}, "releaseName": "r"}, "r"),
        ("Application", {"source": {"chart": "gpu-operator", "helm": {"releaseName": "r"}}}, "r"),
        ("HelmChart", {"chart": "gpu-operator"}, "mine"),
        ("ClusterPolicy", {}, None),
    ],
)
def test_a_finding_names_the_release_that_the_input_does(check, kind, spec, release):
    item = {"apiVersion": "nvidia.com/v1", "kind": kind, "metadata": {"name": "mine"}, "spec": spec}
    assert {(f["release"], f["pool"]) for f in check("rke2", item).findings} == {(release, None)}
    if release == "mine":
        assert {f["release"] for f in check("rke2", {**item, "metadata": {}}).findings} == {None}


def test_a_waiver_cannot_name_checks_one_pool(check):
    result = check("rke2", {}, options="--waive wrong-runtime-socket:gpus")
    assert (result.status, "give the rule alone" in result.stderr) == (2, True)
