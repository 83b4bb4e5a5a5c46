"""`check` runs in CI, so what it prints holds no secret and gives the runner no command."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpufleet.cli.main import main
from gpufleet.core import rules
from gpufleet.core.chart.keys import keys_of
from gpufleet.core.chart.values import ChartValues
from gpufleet.core.pools.pool import Pool
from gpufleet.core.values import nested
from support import write_tree

FORMATS = ("text", "json", "github", "sarif")
PROXY = "http://me:hunter2@proxy:3128"
WRONG_SOCKET = {"name": "CONTAINERD_SOCKET", "value": "/run/wrong.sock"}


@pytest.fixture
def printed(tmp_path, capsys, monkeypatch):
    """All that `check` prints about some files, in every format."""
    monkeypatch.chdir(tmp_path)

    def run(files, *arguments):
        write_tree(tmp_path, files)
        for name in FORMATS:
            main(["check", *(arguments or files), "--platform=k3s", f"--format={name}"])
        return "".join(capsys.readouterr())

    return run


def application(**helm):
    source = {"chart": "gpu-operator", "repoURL": "https://charts.test/nvidia", "helm": helm}
    return {"apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "spec": {"source": source}}


def plugin_config(text):
    config = {"create": True, "name": "c", "default": "a", "data": {"a": text}}
    return {"devicePlugin": {"config": config}}


@pytest.mark.parametrize(
    "content",
    [
        {"driver": {"env": {"HTTPS_PROXY": PROXY}}},
        {"driver": {"env": ["RHSM_ACTIVATIONKEY=swordfish"]}},
        {"driver": {"env": "swordfish"}},
        {"driver": [{"pass": "swordfish"}]},
        {"driver": {"enabled": "swordfish"}},
        {"driver": {"env": [{"name": "PIN", "value": 90210555}]}},
        {"driver": {"env": [{"name": f"HTTPS_PROXY={PROXY}", "valu": "x"}]}},
        {"driver": {"env": [{"name": "A", "value hunter2": None}]}},
        "driver: {env: [{name: A, value:swordfish}]}",
        {"toolkit": {"env": [{"name": "RUNTIME_CONFIG_SOURCE", "value": "file,a=hunter2"}]}},
        {"toolkit": {"repository": "https://mirror.test/hunter2/nvidia"}},
        {"driver": {"envs": [{"name": "CREDS", "value": "swordfish"}]}},
        {"driver": {"repository": "me:hunter2@registry.test/nvidia"}},
        {"driver": {"repository": "https://hooks.test/T01/hunter2Hunter2hunter2"}},
        {"driver": {"imagePullSecrets": [{"name": "a", "password": "swordfish"}]}},
        {"driver": {"resources": {"limits": {"cpu": {"pass": "swordfish"}}}}},
        {"driver": {f"HTTPS_PROXY={PROXY}": None}},
        {"daemonsets": {"annotations": {"pin": 90210555}}},
        {"daemonsets": {"tolerations": [{"key": "a", "operator": ["swordfish"]}]}},
        {"mig": {"strategy": "it's\\hunter2\n"}},
        {"devicePlugin": {"env": [{"name": "MIG_STRATEGY", "value": "hunter2"}]}},
        {"toolkit": {"env": [WRONG_SOCKET, {"name": "REGISTRY_CREDS", "value": "swordfish"}]}},
        {"toolkit": {"env": [WRONG_SOCKET, {"name": "A", "value": "${A:-swordfish}"}]}},
        plugin_config("version: {pass: swordfish}"),
        plugin_config("sharing: {mps: {resources: [{name: [swordfish], replicas: swordfish}]}}"),
        plugin_config("pass: *swordfish"),
        "driver:\n  env:\n    - {name: A, value: *swordfish}\n",
        "driver:\n  version: 'swordfish\n",
        application(valueFiles=["https://me:made/hunter2@values.test/a.yaml"]),
        application(valueFiles=["https://values.test/hunter2/a.yaml?x=a@b&sig=swordfish"]),
        application(values="${VALUES:-swordfish}"),
        application(parameters=[{"name": "a[=swordfish", "value": "1"}]),
        application(
            parameters=[
                {"name": "driver.env[0].name", "value": "CREDS"},
                {"name": "driver.env[0].value", "value": "swordfish"},
                {"name": "mig.strategy", "value": "mixd"},
            ]
        ),
    ],
)
def test_no_format_shows_a_secret(content, printed):
    text = printed({"a.yaml": content})
    assert "a.yaml" in text
    assert not re.search("hunter2|swordfish|90210555", text)


def test_terraform_that_cannot_be_read_is_not_quoted(printed):
    assert "swordfish" not in printed({"main.tf": 'locals {\n  a = "swordfish" swordfish\n}\n'})


def test_an_option_that_is_not_known_is_named_without_its_value(capsys):
    with pytest.raises(SystemExit):
        main(["check", "--platform=k3s", "--kube-token=swordfish", "--set-env", "A=swordfish"])
    said = capsys.readouterr().err
    assert "--kube-token" in said
    assert "swordfish" not in said


@settings(max_examples=150, derandomize=True)
@given(
    st.sampled_from(sorted(keys_of("26.7"))),
    st.recursive(
        st.sampled_from([PROXY, "machine a login b password hunter2", "A=hunter2"]),
        lambda inner: (
            st.lists(inner, min_size=1, max_size=2)
            | st.dictionaries(st.sampled_from(["name", "value", "key", "cpu"]), inner, min_size=1)
        ),
        max_leaves=3,
    ),
)
def test_no_rule_quotes_a_secret_under_any_key(key, value):
    subject = rules.Subject(ChartValues(nested(key, value), "v26.7.0"), [Pool("a", "k3s")])
    assert "hunter2" not in "".join(f"{it}{it.fix_yaml}" for it in rules.check(subject))


def test_a_misspelt_choice_and_an_ordinary_fix_are_still_shown(printed):
    proxy = {"name": "HTTPS_PROXY", "value": "http://proxy:3128"}
    values = {"mig": {"strategy": "mixd"}, "toolkit": {"env": [WRONG_SOCKET, proxy]}}
    text = printed({"a.yaml": values | {"driver": {"version": "580.95.05-ubuntu22.04"}, "a=b": 1}})
    assert "580.95.05-ubuntu22.04" in text
    assert all(part in text for part in ("'mixd'", "/run/wrong.sock", "value: http://proxy:3128"))


@pytest.mark.parametrize("start", ["\n", "\r", "\r\n", "\x85", "\u2028", "\u2029", "\x0b", ""])
@pytest.mark.parametrize("forged", ["forged", "::error::forged", "##[error]x", "##vso[task.x]y"])
def test_a_key_or_a_name_starts_no_line_and_no_command(start, forged, printed):
    odd = f"a{start}{forged}" if start else forged.replace("forged", "a")
    values = {odd: 1, "driver": {odd: 1, "enabled": 3}, "daemonsets": {"labels": {odd: 1}}}
    values |= {"toolkit": {"enabled": True}, "dcgmExporter": {"enabled": True}}
    text = printed({f"{odd}.yaml": values, "b.yaml": application(valueFiles=[odd])})
    text += printed({f"{odd}.yaml": "a: [", "c.yaml": {}})
    text += printed({}, f"missing{odd}")
    text += printed({"d/gpufleet.yaml": {odd: 1}}, "d")
    for line in text.splitlines():
        assert not re.match(r"\s*(forged|::(?!(error|warning|notice) title=))", line), line
        assert not re.search(r"##\w*\[", line), line
        assert line.isprintable()


def test_json_keeps_the_exact_name_of_a_file(check_tree):
    name = "a\n##[error].yaml"
    result = check_tree({name: {"driver": {"enabled": 3}}}, name, "--platform=k3s")
    assert json.dumps(name) in json.dumps(result.places)
