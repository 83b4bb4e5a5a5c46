"""What `check` reads, and where it says a finding is."""

import json
import subprocess
import sys
import textwrap

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gpufleet.core.chart.lines import DEFAULT_VERSION
from gpufleet.core.chart.values import ChartValues
from gpufleet.core.values import nested
from support import gpufleet

CLEAN = "toolkit:\n  enabled: false\ndriver:\n  enabled: true\n"
VALUES = yaml.safe_load(CLEAN)
FLUX = """apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
spec:
  chart: {spec: {chart: gpu-operator, version: v26.3.3}}
"""
APPLICATION = "apiVersion: argoproj.io/v1alpha1\nkind: Application\nspec:\n"
ARGO = f"{APPLICATION}  source:\n    chart: gpu-operator\n    helm:\n"
POLICY = "apiVersion: nvidia.com/v1\nkind: ClusterPolicy\nspec:\n"
NAMESPACE = "apiVersion: v1\nkind: Namespace\nmetadata: {name: gpu}\n---\n"


def under(heading, depth, text=CLEAN):
    return heading + textwrap.indent(text, " " * depth)


# Each says the same as CLEAN, with the line of driver.enabled.
FORMS = {
    "clean": (CLEAN, 4),
    "CRLF": (CLEAN.replace("\n", "\r\n"), 4),
    "BOM": (CLEAN.encode("utf-8-sig"), 4),
    "UTF-16": (CLEAN.replace("\n", "\r\n").encode("utf-16"), 4),
    "UTF-16 without BOM": (CLEAN.encode("utf-16-be"), 4),
    "comments": (f"# ünïcode\n---\n{CLEAN}# end\n...\n", 6),
    "old booleans": ("toolkit: {enabled: no}\ndriver: {enabled: Yes}", 2),
    "anchors": ("gfd: &on {enabled: true}\ntoolkit: {<<: *on, enabled: false}\ndriver: *on", 1),
    "several documents": ("toolkit: {enabled: false}\n---\n---\ndriver: {enabled: true}", 4),
    "JSON with tabs": (json.dumps(VALUES, indent="\t", sort_keys=False), 6),
    "helm get values": (f"USER-SUPPLIED VALUES:\n{CLEAN}", 5),
    "umbrella chart": (under("gpu-operator:\n", 2), 5),
    "Flux": (under(f"{NAMESPACE}{FLUX}  values:\n", 4), 13),
    "Flux with its ConfigMap": (
        under("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: v}\ndata:\n  values.yaml: |\n", 4)
        + f"---\n{FLUX}  valuesFrom: [{{kind: ConfigMap, name: v}}]\n",
        9,
    ),
    "Argo valuesObject": (under(f"{ARGO}      valuesObject:\n", 8), 11),
    "Argo values": (under(f"{ARGO}      values: |\n", 8), 11),
    "Argo parameters": (
        f"{ARGO}      values: 'driver: {{enabled: false}}'\n      parameters:\n"
        "      - {name: toolkit.enabled, value: 'false'}\n"
        "      - {name: driver.enabled, value: 'true'}\n",
        10,
    ),
    "Argo sources": (
        under(
            f"{APPLICATION}  sources:\n"
            "  - {chart: other, helm: {values: 'x: 1'}}\n"
            "  - chart: gpu-operator\n    helm:\n      valuesObject:\n",
            8,
        ),
        12,
    ),
    "k3s HelmChart": (
        under(
            "apiVersion: helm.cattle.io/v1\nkind: HelmChart\n"
            "spec:\n  chart: gpu-operator\n  valuesContent: |-\n",
            4,
        ),
        9,
    ),
    "ClusterPolicy": (under(POLICY, 2, f"{CLEAN}operator: {{defaultRuntime: docker}}"), 7),
    "kubectl get": (
        "apiVersion: v1\nkind: List\nitems:\n- " + textwrap.indent(under(POLICY, 2), "  ").lstrip(),
        10,
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_finding_at_its_own_line(check, form):
    content, line = FORMS[form]
    result = check("EKS-al2023", content, options="--gpu nvidia-l4")
    assert result.found == [("two-owners", "error", "driver.enabled")]
    assert (result.findings[0]["file"], result.findings[0]["line"]) == ("1.yaml", line)


@pytest.mark.parametrize(
    "content", ["", "# nothing\n", "---\n", "null", "{}", "USER-SUPPLIED VALUES:\nnull\n"]
)
def test_an_empty_file_means_the_defaults(check, content):
    result = check("kubeadm", content)
    assert (result.status, len(result.daemonsets)) == (0, 7)


def test_files_merge_as_in_helm_and_the_finding_is_in_the_one_that_wins(check):
    tolerate = "daemonsets:\n  tolerations: [{{key: {}, operator: Exists}}]\n"
    result = check(
        "kubeadm",
        tolerate.format("a"),
        tolerate.format("b"),
        "gfd: {}",
        options="--taint a:NoSchedule",
    )
    (finding,) = [f for f in result.errors if f["key"] == "daemonsets.tolerations"]
    assert (finding["file"], finding["line"]) == ("2.yaml", 2)


def test_the_fix_is_in_the_form_of_the_file(check):
    fix = check("eks-al2023", FORMS["Flux"][0]).findings[0]["fix_yaml"]
    assert yaml.safe_load(fix) == {"spec": {"values": {"driver": {"enabled": False}}}}


def test_a_wrapper_gives_its_chart_version_and_admits_what_it_hides(check):
    result = check(
        "kubeadm", f"{FLUX}  valuesFrom: [{{kind: Secret, name: more}}]\n", options="--gpu V100"
    )
    assert result.errors == []
    assert (
        "the Secret more"
        in result.findings[result.found.index(("values-not-read", "warning", "valuesFrom"))][
            "message"
        ]
    )


def test_argo_parameters_reach_into_lists(check):
    parameters = (
        "      parameters:\n      - {name: 'toolkit.env[0].name', value: CONTAINERD_SOCKET}\n"
    )
    parameters += (
        "      - {name: 'toolkit.env[0].value', value: /run/k3s/containerd/containerd.sock}\n"
    )
    assert check("rke2", ARGO + parameters).errors == []


def test_a_key_written_twice_is_found_and_the_last_wins(check):
    result = check(
        "eks-al2023", "driver: {enabled: false}\ntoolkit: {enabled: false}\ndriver: {env: []}\n"
    )
    assert result.found == [
        ("two-owners", "error", "driver.enabled"),
        ("repeated-key", "warning", "driver"),
    ]
    assert result.findings[1]["line"] == 3


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))
CHAIN = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 200))
UNREADABLE = {
    "unclosed": ("driver:\n  env: [\ntoolkit: {}\nx: y\n", "1.yaml:4:"),
    "tab": ("driver:\n\tenabled: false\n", "1.yaml:2:"),
    "no-break space": ("a:\xa01\nb: 2\n", "line 1 has a no-break space"),
    "template": ("driver:\n  version: {{ .Values.v }}\n", "template"),
    "inside Argo's string": (
        f"{ARGO}      values: |\n        a: 1\n        b: c: d\n",
        "1.yaml:9:",
    ),
    "not a mapping": ("- a\n", "mapping"),
    "Latin-1": ("a: 1\n# é\n".encode("latin-1"), "1.yaml:2:"),
    "control character": ("a: 1\nb: \x01\n", "1.yaml:2:"),
    "another chart": (FLUX.replace("gpu-operator", "nginx"), "Found HelmRelease"),
    "too large": ("#" * (5 * 2**20 + 1), "5 MiB"),
    "too deep": ("a: " + "[" * 100 + "]" * 100, "100 deep"),
    "far too deep": ("[" * 1_000_000, "100 deep"),
    "too deep through aliases": (CHAIN, "100 deep"),
    "alias bomb": (BOMB, "aliases expand"),
    "alias to itself": ("a: &a [*a]", "no anchor"),
}


@pytest.mark.parametrize("name", UNREADABLE)
def test_unreadable_input_exits_with_2_and_says_why(check, name):
    content, phrase = UNREADABLE[name]
    result = check("kubeadm", content)
    assert result.status == 2
    assert phrase in result.stderr


def test_the_largest_allowed_file_is_read(check):
    assert check("kubeadm", "#" * (5 * 2**20)).status == 0


def test_the_deepest_allowed_nesting_is_read(check):
    assert check("kubeadm", "global: " + "{a: " * 99 + "1" + "}" * 99).status == 0


@pytest.mark.parametrize(
    ("platform", "options", "phrase"),
    [
        ("eks", "", "eks-al2023"),
        ("k3s", "--gpu H1000", "H100, "),
        ("k3s", "--taint spot", "--taint"),
        ("k3s", "--label spot", "key=value"),
        ("k3s", "--chart-version latest", "v26.7.0"),
        ("k3s", "--waive two-owner", "Did you mean 'two-owners'"),
        ("k3s", "missing.yaml", "missing.yaml cannot be read"),
    ],
)
def test_a_bad_option_exits_with_2(check, platform, options, phrase):
    result = check(platform, "", options=options)
    assert (result.status, phrase in result.stderr) == (2, True)


SCALARS = st.sampled_from([None, True, False, 0, -1, 1.5, "", "x", "false", "a: [", "595.1-rhel9"])
NAMES = st.sampled_from(["name", "value", "key", "operator", "effect", "enabled", "a"])
ANYTHING = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=5,
)
PATHS = st.sampled_from(
    sorted({*ChartValues({}, DEFAULT_VERSION).keys, *ChartValues({}, DEFAULT_VERSION).sections})
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.builds(nested, PATHS, ANYTHING), max_size=8),
    st.sampled_from(["claudie", "gke-cos", "k0s"]),
)
def test_no_value_of_any_type_makes_it_crash(check, layers, platform):
    assert check(
        platform, yaml.safe_dump_all(layers), options="--gpu V100 --taint a:NoSchedule"
    ).status in (0, 1)


def test_it_reads_standard_input_and_prints_users_text_as_text():
    done = gpufleet(
        "check", "-", "--platform", "eks-al2023", stdin=f'{CLEAN}"[/red]\\e[2J": 1'.encode()
    )
    assert done.returncode == 1
    assert "error [two-owners] driver.enabled  <stdin>:4" in done.stdout
    assert "    driver:\n      enabled: false\n" in done.stdout
    assert "[/red]\\x1b[2J" in done.stdout
    assert "\x1b" not in done.stdout


def test_it_never_imports_pulumi():
    command = [sys.executable, "-X", "importtime", "-m", "gpufleet", "check", "--platform", "k3s"]
    imports = subprocess.run(command, input="", capture_output=True, text=True, check=False).stderr
    assert "gpufleet.core.rules" in imports
    assert "pulumi" not in imports
