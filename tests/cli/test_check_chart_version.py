"""Which chart version and which values a Helm release has, when its own file does not say."""

import pytest

from gpufleet.cli.main import main
from support.gitops import BAD, GOOD, OFF, argo, flux, manifest, umbrella

# The default driver of chart 26.3 fits a V100, and that of 26.7 does not.
V100 = ("--platform=kubeadm", "--gpu=V100")
VALUES = {"driver": {"enabled": True}, "toolkit": {"enabled": True}}
HELM = "helm upgrade --install gpu nvidia/gpu-operator"
TASK = {"chart_ref": "nvidia/gpu-operator", "chart_version": "{{ operator_release }}"}
TERRAFORM = 'resource "helm_release" "a" {\n chart = "gpu-operator"\n version = var.wanted\n}\n'
# The first file of each is the one to name.
INSTALLERS = {
    "Jsonnet": {"a.jsonnet": "{\n  targetRevision: 'v26.3.3',\n  chart: 'gpu-operator',\n}"},
    "Jsonnet's import": {
        "a.jsonnet": "{\n  chart: 'gpu-operator',\n  targetRevision: versions.gpu,\n}",
        "versions.libsonnet": "{\n  network: 'v25.10.0',\n  gpu: 'v26.3.3',\n}",
    },
    "Ansible": {
        "role/tasks/main.yml": [{"name": "Install", "kubernetes.core.helm": TASK}],
        "role/defaults/main.yml": {"operator_release": "v26.3.3", "other_release": "v25.1.0"},
    },
    "a script": {"up.sh": f"{HELM} \\\n  --version=v26.3.3 \\\n  -f gpu/values.yaml"},
    "a script's variable": {"up.sh": f'V="${{V:-v26.3.3}}"\n{HELM} --version "$V" --wait'},
    "a script's settings": {
        "up.sh": f". ./versions.env\n{HELM} --version $GPU_VERSION",
        "versions.env": "NETWORK_VERSION=v25.10.0\nGPU_VERSION=v26.3.3\n",
    },
    "a script's chart variable": {
        "up.sh": 'helm install gpu "$CHART" --version 26.3.3 -f "$HERE/gpu/values.yaml"'
    },
    "a script with two charts": {
        "up.sh": f"helm install n nvidia/network-operator --version v25.10.0\n"
        f"{HELM} --version v26.3.3"
    },
    "a script with no suffix": {"bin/up": f"#!/bin/sh\n{HELM} --version v26.3.3"},
    "a Dockerfile": {"Dockerfile.ops": f"FROM a\nRUN {HELM} --version v26.3.3"},
    "a script's range": {"up.sh": f'{HELM} --version ">=25.10.0 <26.4.0" --wait'},
    "a workflow": {".github/workflows/up.yml": f"run: {HELM} --version v26.3.3 -f gpu/values.yaml"},
    "a script of CI": {"ci/up.sh": f"{HELM} --version v26.3.3 -f gpu/values.yaml"},
    "a Makefile": {
        "Makefile": "VERSION ?= v26.3.3\nup:\n"
        "\t$(HELM) install gpu nvidia/gpu-operator --version $(VERSION)"
    },
    "Pulumi": {
        "main.py": 'Release(\n    "a",\n    chart="gpu-operator",\n    version="v26.3.3",\n)'
    },
    "Pulumi's config": {
        "index.ts": "new Release('a', {\n  chart: 'gpu-operator',\n"
        "  version: cfg.require('gpuChart'),\n})",
        "Pulumi.dev.yaml": {"config": {"infra:gpuChart": "v26.3.3"}},
    },
    "Go": {
        "main.go": '\tChart: pulumi.String("gpu-operator"),\n\tVersion: pulumi.String("v26.3.3"),'
    },
    "CDK": {
        "stack.ts": "const V: string = 'v26.3.3';\n"
        "c.addHelmChart('a', { chart: 'gpu-operator', version: V });"
    },
    "Terragrunt": {
        "terragrunt.hcl": 'terraform {\n  source = "git::https://example.com/m.git//gpu-operator"\n}\n'
        'inputs = {\n  chart_version = "v26.3.3"\n}'
    },
    "Zarf": {
        "zarf.yaml": "charts:\n  - name: gpu-operator\n    url: https://helm.ngc.nvidia.com/nvidia\n"
        "    version: v26.3.3\n  - name: other\n    version: v25.1.0\n"
    },
}


@pytest.mark.parametrize("name", INSTALLERS)
def test_an_installers_version_is_assumed_and_no_error_rests_on_it(check_tree, name):
    files = INSTALLERS[name]
    result = check_tree({"gpu/values.yaml": VALUES, **files}, ".", *V100)
    assert result.status == 0
    assert f"Chart v26.3.3 is assumed, because {next(iter(files))}" in result.said
    assert check_tree({}, ".", *V100, "--chart-version=v26.7.0").status == 1
    assert check_tree({}, ".", "--platform=eks-al2023").status == 1  # That holds for any version.


@pytest.mark.parametrize(
    "files",
    [
        {"terraform.tfvars": 'wanted = "v26.3.3"'},
        {
            "live/terragrunt.hcl": 'terraform {\n  source = "../gpu-operator"\n}\n'
            'inputs = {\n  wanted = "v26.3.3"\n}'
        },
        {
            "variables.tf": 'variable "wanted" {\n  default = "v26.7.0"\n}',
            "a.tfvars": 'wanted = "v26.3.3"',
        },
    ],
)
def test_a_terraform_variable_may_be_set_elsewhere(check_tree, files):
    result = check_tree({"main.tf": TERRAFORM, **files}, ".", *V100)
    assert (result.status, f"{[*files][-1]} seems to state v26.3.3" in result.said) == (0, True)


@pytest.mark.parametrize(
    "files",
    [
        {"main.tf": TERRAFORM},
        {
            "r.yaml": manifest(
                "HelmRelease", chart={"spec": {"chart": "gpu-operator", "version": "${V}"}}
            )
        },
        {"gpu/values.yaml": VALUES, "up.sh": f'{HELM} --version "$1"'},
    ],
)
def test_no_error_rests_on_a_version_that_cannot_be_worked_out(check_tree, files):
    result = check_tree(files, ".", *V100)
    assert (result.status, "Chart v26.7.0 is assumed" in result.said) == (0, True)


@pytest.mark.parametrize(
    "script", [HELM, f"{HELM} --version v26.7.0", f"{HELM} --set driver.version=595.91.07", ""]
)
def test_the_newest_charts_errors_stay_if_nothing_suggests_another(check_tree, script):
    assert check_tree({"gpu/values.yaml": VALUES, "up.sh": script}, ".", *V100).status == 1


@pytest.mark.parametrize("form", ["text", "json", "github", "sarif"])
def test_every_format_says_which_version_is_assumed(check_tree, capsys, form):
    check_tree({"gpu/values.yaml": GOOD})
    assert main(["check", ".", "--platform=eks-al2023", f"--format={form}"]) == 0
    assert "Chart v26.7.0 is assumed" in capsys.readouterr().out


def copy_in(folder):
    chart = {"apiVersion": "v2", "name": "gpu-operator", "version": "v26.3.3"}
    return {f"{folder}/Chart.yaml": chart, f"{folder}/templates/clusterpolicy.yaml": ""}


ENTRY = {"name": "gpu-operator", "version": "v26.3.3"}
LOCK = {"dependencies": [ENTRY]}
BESIDE = {
    "helmfile": {"gpu/helmfile.yaml": {"releases": [{**ENTRY, "chart": "nvidia/gpu-operator"}]}},
    "Kustomize": {
        "gpu/kustomization.yaml": {"helmCharts": [{**ENTRY, "valuesFile": "values.yaml"}]}
    },
    "the folder above": {
        "fleet.yaml": {
            "helm": {**ENTRY, "chart": "gpu-operator", "valuesFiles": ["gpu/values.yaml"]}
        }
    },
    "a copy": copy_in("gpu/gpu-operator"),
    "an archive": {"gpu/gpu-operator-v26.3.3.tgz": b""},
}


@pytest.mark.parametrize("name", BESIDE)
def test_a_named_file_takes_its_version_from_a_file_beside_it(check_tree, name):
    result = check_tree({"gpu/values.yaml": VALUES, **BESIDE[name]}, "gpu/values.yaml", *V100)
    assert (result.status, [it["chart_version"] for it in result.releases]) == (0, ["v26.3.3"])
    assert next(iter(BESIDE[name])) in result.said


def test_a_named_file_heeds_a_script_beside_it_and_no_other_file_there(check_tree):
    files = {"values.yaml": VALUES, "up.sh": f"{HELM} --version v26.3.3", "r.yaml": "toolkit: ["}
    result = check_tree(files, "values.yaml", *V100)
    assert (result.status, "up.sh" in result.said, "r.yaml" in result.said) == (0, True, False)


@pytest.mark.parametrize(
    "files",
    [
        {"c/Chart.yaml": umbrella(version=">=25.0.0"), "c/Chart.lock": LOCK},
        {"c/Chart.yaml": umbrella(version="*"), "c/charts/gpu-operator-v26.3.3.tgz": b""},
        {"c/Chart.yaml": umbrella(version="26.x"), **copy_in("c/charts/gpu-operator")},
        {
            "c/Chart.yaml": {"apiVersion": "v2", "name": "a"},
            "c/charts/gpu-operator-v26.3.3.tgz": b"",
        },
        {"helmfile.yaml": {"releases": [{"chart": "nvidia/gpu-operator"}]}, "helmfile.lock": LOCK},
        {
            "helmfile.yaml": {"releases": [{"chart": "nvidia/gpu-operator", "version": "^26.3.0"}]},
            "helmfile.lock": LOCK,
        },
        {"helmfile.yaml": {"releases": [{"chart": "./a/gpu-operator-v26.3.3.tgz"}]}},
        {"gpu/values.yaml": VALUES, **copy_in("vendor/gpu-operator")},
    ],
)
def test_a_vendored_chart_gives_the_version(check_tree, files):
    result = check_tree(files, ".", *V100)
    assert (result.status, [it["chart_version"] for it in result.releases]) == (0, ["v26.3.3"])


def test_a_vendored_copy_gives_the_defaults_and_the_fix_goes_in_the_umbrella(check_tree):
    files = {"c/Chart.yaml": umbrella(), "c/values.yaml": {}, **copy_in("c/charts/gpu-operator")}
    defaults = {**OFF, "toolkit": {"enabled": True}}
    result = check_tree({**files, "c/charts/gpu-operator/values.yaml": defaults})
    assert [place[:2] for place in result.places] == [("toolkit.enabled", "c/values.yaml")]


def test_nothing_is_claimed_about_an_old_charts_keys_or_default_driver(check):
    values = {**VALUES, "psp": {"enabled": True}, "operator": {"defaultRuntime": "crio"}}
    result = check("kubeadm", values, options="--chart-version v24.9.2 --os=rocky9.6")
    assert result.errors == []
    assert not {"psp", "operator.defaultRuntime"} & {key for *_, key in result.found}
    assert check("eks-al2023", BAD, options="--chart-version v24.9.2").status == 1


@pytest.mark.parametrize(
    "script",
    [
        "helm install gpu --version v1.11.1 nvidia/gpu-operator",
        f"V=v1.11.1\n{HELM} --version $V",
    ],
)
def test_an_installer_may_state_a_version_from_before_the_dated_ones(check_tree, script):
    files = {"gpu/values.yaml": {**VALUES, "psp": {"enabled": True}}, "up.sh": script}
    result = check_tree(files, ".", *V100)
    assert (result.status, "Chart v1.11.1 is assumed" in result.said) == (0, True)
    assert "psp" not in result.said


@pytest.mark.parametrize(
    ("written", "newest"),
    [
        ("^26.3.0", "v26.7.0"),
        ("^v25.3.0", "v25.10.1"),
        ("~26.3.0", "v26.3.3"),
        ("~26", "v26.7.0"),
        ("26.x", "v26.7.0"),
        ("26.3.*", "v26.3.3"),
        (">=25.10.0 <26.4.0", "v26.3.3"),
        (">= 25.10.0, < 26.3.2", "v26.3.1"),
        (">=25.10.0 !=26.7.0", "v26.3.3"),
        ("<=26.3", "v26.3.3"),
        ("<26.3", "v25.10.1"),
        ("25.3.0 - 26.3", "v26.3.3"),
        ("25.10.1 || ~26.3.0-0", "v26.3.3"),
        ("~24.9.2", "v24.9.2"),
    ],
)
def test_a_range_is_checked_as_its_newest_version(check_tree, written, newest):
    chart = {"spec": {"chart": "gpu-operator", "version": written}}
    result = check_tree({"r.yaml": manifest("HelmRelease", chart=chart)}, ".", *V100)
    assert f"Chart {newest} is assumed, because Helm installs the newest" in result.said
    assert result.status == (newest == "v26.7.0")
    assert ("is out of support" in result.said) == (newest < "v26")


STACK = {"gpu/values.yaml": BAD, "gpu/lab.yaml": OFF}


@pytest.mark.parametrize(
    ("script", "status"),
    [
        (f"{HELM} -f gpu/values.yaml\n{HELM} -f gpu/values.yaml -f gpu/lab.yaml", 1),
        (f'cd gpu\n{HELM} \\\n --values="$ROOT/gpu/values.yaml"', 1),
        ("- helm:\n    chart_ref: nvidia/gpu-operator\n    values_files: [gpu/values.yaml]", 1),
        (f"{HELM} -f gpu/lab.yaml -f gpu/values.yaml", 1),
        (f"{HELM} -f gpu/values.yaml -f gpu/lab.yaml", 0),
        (f'{HELM} -f gpu/values.yaml -f "gpu/$SITE.yaml"', 0),
        (f'{HELM} -f gpu/values.yaml "$@"', 0),
        (f"{HELM} -f gpu/values.yaml --set driver.enabled=false", 0),
    ],
)
def test_base_values_are_checked_alone_if_they_are_installed_alone(check_tree, script, status):
    assert check_tree({**STACK, "up.sh": script}).status == status


SMALL = {"on.yaml": {"driver": {"enabled": True}}, "bad.yaml": "driver:\n  a: 1\n b: 2"}


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ("-f gpu/good.yaml -f on.yaml", 1),
        ("--values=gpu/good.yaml,on.yaml", 1),
        ("-f on.yaml -f gpu/good.yaml", 0),
        ("-f gpu/good.yaml && kubectl apply -f on.yaml", 0),
        ("-f gpu/good.yaml -f on.yaml -f $MORE", 0),
        ("-f $BASE -f on.yaml", 1),
        ("-f on.yaml", 1),
        ("-f bad.yaml", 2),
    ],
)
def test_every_file_that_a_command_passes_is_read_in_order(check_tree, options, status):
    result = check_tree({"gpu/good.yaml": GOOD, **SMALL, "up.sh": f"{HELM} {options}"})
    assert (result.status, "bad.yaml" in result.stderr) == (status, status == 2)


@pytest.mark.parametrize(("values", "status"), [(GOOD, 0), ({"toolkit": {"enabled": False}}, 1)])
def test_a_variable_in_a_files_name_stands_for_each_file_that_fits(check_tree, values, status):
    script = f"{HELM} -f gpu/values.yaml -f gpu/envs/$ENV.yaml"
    result = check_tree({"gpu/values.yaml": VALUES, "gpu/envs/a.yaml": values, "up.sh": script})
    assert (result.status, "gpu/envs/*.yaml that up.sh passes" in result.said) == (status, True)


def test_the_files_of_another_charts_command_are_not_read(check_tree):
    files = {"gpu/good.yaml": GOOD, **SMALL, "up.sh": "helm install a b/csi -f on.yaml -f bad.yaml"}
    assert check_tree(files).findings == []


def test_values_for_ci_do_not_hide_an_umbrella_charts_errors(check_tree):
    files = {"c/Chart.yaml": umbrella(), "c/values.yaml": {"gpu-operator": BAD}}
    assert check_tree({**files, "c/ci/test-values.yaml": {"gpu-operator": GOOD}}).status == 1


def test_an_example_is_checked_only_if_it_is_alone_or_named_or_installed(check_tree):
    file, platform = "docs/examples/values.yaml", "--platform=eks-al2023"
    assert check_tree({file: VALUES}).status == 1
    result = check_tree({"r.yaml": flux(values=GOOD)})
    assert (result.status, result.findings, file in result.said) == (0, [], True)
    for paths in ([file], ["docs"], [".", "docs/examples"], ["docs/examples", "."]):
        assert check_tree({}, *paths, platform).status == 1
    assert check_tree({"up.sh": f"{HELM} -f {file}"}).status == 1


@pytest.mark.parametrize(("options", "status"), [("", 1), ("-f c/lab.yaml", 0)])
def test_an_umbrella_chart_is_checked_alone_if_it_is_installed_alone(check_tree, options, status):
    files = {"c/values.yaml": {"gpu-operator": BAD}, "c/lab.yaml": {"gpu-operator": OFF}}
    files |= {"c/Chart.yaml": umbrella(), "up.sh": f"helm install a ./c {options}"}
    assert check_tree(files).status == status


def listing(*elements):
    return {"list": {"elements": list(elements)}}


OURS = {"chart": "gpu-operator", "on": "false"}
CLUSTERS = {"clusters": {"values": OURS}}


def merging(*generators):
    return {"merge": {"mergeKeys": ["name"], "generators": list(generators)}}


@pytest.mark.parametrize(
    ("generator", "releases", "errors"),
    [
        (CLUSTERS, 1, 0),
        ({"git": {"values": {**OURS, "on": "true"}}}, 1, 1),
        (listing({"values": OURS}, {"values": {"chart": "nginx"}}), 1, 0),
        ({"matrix": {"generators": [CLUSTERS, listing({"name": "a"}, {"name": "b"})]}}, 2, 0),
        (merging(CLUSTERS, listing({"name": "a", "values.on": "true"})), 2, 1),
        (
            merging(
                listing({"name": "a", "values": {**OURS, "on": "true"}}),
                listing({"name": "a", "values": {"on": "false"}}, {"name": "b", "values": OURS}),
            ),
            1,
            0,
        ),
    ],
)
def test_a_generators_literal_values_are_followed(check_tree, generator, releases, errors):
    spec = argo(
        valuesObject=GOOD, parameters=[{"name": "driver.enabled", "value": "{{values.on}}"}]
    )["spec"]
    spec["source"]["chart"] = '{{ index .values "chart" }}'
    result = check_tree(
        {"s.yaml": manifest("ApplicationSet", generators=[generator], template={"spec": spec})}
    )
    assert (len(result.releases), len(result.errors)) == (releases, errors)


def test_a_script_does_not_change_the_version_of_a_release_that_was_read(check_tree):
    files = {"r.yaml": flux(values=VALUES), "up.sh": f"{HELM} --version v26.3.3"}
    assert check_tree(files, ".", *V100).status == 1
