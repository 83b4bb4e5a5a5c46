"""`gpufleet explain`, the line that points to it, and shell completion."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from gpufleet import GpuOperatorRelease, Pool, Refused, testing
from gpufleet.cli import rule_examples
from gpufleet.cli.main import main
from gpufleet.cli.rule_page import rule_texts
from support import ROOT, gpufleet


def test_every_rule_has_a_page_that_fits(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    examples = rule_examples.load()
    monkeypatch.setattr(rule_examples, "load", lambda: examples)
    for name, rule in rule_texts().items():
        assert main(["explain", name]) == 0
        page = capsys.readouterr().out
        assert page.startswith(f"{name}\n\n{rule.severity.capitalize()}. ")
        assert all(f"\n{part}" in page for part in ("Fix: ", "Bad", "Good")), name
        assert not re.search(r"\]\(|```|\*\*[A-Z]", page), name
        assert all(len(it) <= 80 for it in page.split("\n") if not it.startswith("  ")), name


def test_it_needs_neither_pulumi_nor_a_clouds_sdk():
    code = "import sys; from gpufleet.cli.main import main; main(['explain', 'no-autoscaler'])"
    code += "; sys.exit(any(name.startswith('pulumi') for name in sys.modules))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "EksClusterAutoscaler" in done.stdout


@pytest.mark.parametrize("given", ["[two-owners]", "two-owners:train", "Two_Owners"])
def test_a_name_may_be_copied_from_a_finding_or_a_waiver(given, capsys):
    assert main(["explain", given, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["rule"] == "two-owners"


def test_a_misspelt_rule_gets_the_nearest(capsys):
    assert main(["explain", "two-owner"]) == 2
    assert "Did you mean 'two-owners'?" in capsys.readouterr().err


def test_without_a_rule_it_lists_them(capsys):
    assert main(["explain"]) == 0
    assert capsys.readouterr().out.replace(",", "").split() == [*rule_texts()]


def test_a_command_with_findings_points_to_explain_once():
    arguments = ("check", "-", "--platform=eks-al2023")
    bad = gpufleet(*arguments, stdin=b"driver: {enabled: true}")
    assert bad.stdout.count("error [") > 1
    assert re.findall(r"gpufleet explain (\S+)", bad.stdout) == ["two-owners"]
    good = b"{driver: {enabled: false}, toolkit: {enabled: false}, cdi: {enabled: false}}"
    assert "explain" not in gpufleet(*arguments, stdin=good).stdout


def test_so_does_a_refusal_in_a_program():
    with pytest.raises(Refused) as refused:
        testing.run(lambda: GpuOperatorRelease("gpu", pools=[Pool("a", "k3", os=1, gpus=2)]))
    (rule,) = re.findall(r"gpufleet explain (\S+)", str(refused.value))
    assert rule in rule_texts()


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("gpufleet do", ["doctor"]),
        ("gpufleet explain two-ow", ["two-owners"]),
        ("gpufleet doctor --waive two-ow", ["two-owners"]),
        ("gpufleet plan -s gcp", ["gcp-spot", "gcp-training"]),
        ("gpufleet init eks-k", ["eks-karpenter"]),
        ("gpufleet plan --ag", ["--against"]),
        ("gpufleet check --platform rke", ["rke", "rke2"]),
    ],
)
def test_bash_completes_a_command(typed, offered):
    script = f"""eval "$(gpufleet completion bash)"
        COMP_LINE='{typed}' COMP_POINT={len(typed)} COMP_TYPE=9
        $(complete -p gpufleet | sed 's/.*-F \\([^ ]*\\).*/\\1/') gpufleet 2>/dev/null
        printf '%s\\n' "${{COMPREPLY[@]}}"
    """
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-c", script], cwd=ROOT, env=env, capture_output=True, text=True)
    assert sorted(done.stdout.split()) == offered
