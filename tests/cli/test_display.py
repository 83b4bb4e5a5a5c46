"""What the commands print fits the terminal, and a command in it can still be copied."""

import os
import pty
import shlex
import subprocess
import sys
from contextlib import suppress
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpufleet.cli import display
from gpufleet.cli.wrapping import wrapped
from gpufleet.core.adoption.managers import MANAGERS
from support import ROOT

LABEL = "kubectl label node gpu-1 nvidia.com/gpu-driver-upgrade-state=upgrade-required --overwrite"
PATCH = """kubectl patch hco x --type=json -p '[{"op": "add", "path": "/a b"}]' --context=prod"""


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.lists(st.from_regex(r"[ab][ab/.-]{0,29}", fullmatch=True), min_size=1), st.integers(20, 100)
)
def test_wrapping_keeps_every_word_whole(words, width):
    lines = [*wrapped(" ".join(words), width, "  ")]
    assert " ".join(lines).split() == words
    assert all(len(line) <= width or len(line.split()) == 1 for line in lines)


@pytest.mark.parametrize("width", [30, 45, 80])
@pytest.mark.parametrize(
    "command", [f"{LABEL} --context=prod", f"{LABEL} '--context=my own'", PATCH]
)
@pytest.mark.parametrize(
    "message", ["Mend it. Run: {}", "If so, run {}, and wait.", "Run `{}`. Then wait.", "{} helps."]
)
def test_a_shell_reads_a_wrapped_command_as_it_was_written(width, command, message):
    lines = [*wrapped(message.format(command), width, "  ")]
    first = next(number for number, line in enumerate(lines) if "kubectl" in line)
    last = next(number for number, line in enumerate(lines) if "--context" in line)
    script = 'kubectl() { printf "%s\\n" "$@"; }\n' + "\n".join(lines[first : last + 1])
    printed = subprocess.run(["sh", "-c", script], capture_output=True, text=True, check=True)
    assert printed.stdout.splitlines() == shlex.split(command)[1:]


@pytest.mark.parametrize("manager", MANAGERS, ids=lambda it: it.name)
def test_no_line_ends_a_command_just_before_an_option(manager):
    for width in range(30, 160):
        for text in (manager.steps, f"{manager.steps}. Run other-tool delete NAME --keep now."):
            lines = [*wrapped(text, width)]
            assert all(a.endswith("\\") for a, b in pairwise(lines) if b.lstrip().startswith("--"))


def test_a_short_command_moves_to_the_next_line_whole():
    text = "If the node stays like this, run gpufleet doctor --context=prod, and mend it."
    assert [*wrapped(text, 50)] == [
        "If the node stays like this, run",
        "gpufleet doctor --context=prod, and mend it.",
    ]


def test_wrapping_starts_no_line_that_a_ci_runner_obeys(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    display.line("a rather long start ::error::boom")
    assert not [it for it in capsys.readouterr().out.split("\n") if it.lstrip().startswith("::")]


@pytest.mark.parametrize("width", [30, 50, 80, 200])
def test_a_table_breaks_no_word(width, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(width))
    rows = [["a-rather-long-pool-name", "g6.xlarge\ng6.2xlarge", "eight of these GPUs [bold]"]]
    display.table("Pools", ["pool", "machine", "on each node"], rows)
    printed = capsys.readouterr().out
    assert max(map(len, printed.splitlines())) <= width
    assert {*" ".join(rows[0]).split()} <= {*printed.split()}


def on_a_terminal(*arguments, cwd=ROOT):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "gpufleet", *arguments]
    env = {**os.environ, "TERM": "xterm", "COLUMNS": "80"}
    with subprocess.Popen(command, cwd=cwd, env=env, stdout=theirs, stderr=theirs):
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # Linux reports the end of a terminal's output as an error.
            while part := os.read(ours, 4096):
                shown += part
    os.close(ours)
    return shown.decode()


def test_only_a_terminal_shows_progress(tmp_path):
    (tmp_path / "values.yaml").write_text("{driver: {enabled: false}, toolkit: {enabled: true}}")
    arguments = ["check", ".", "--platform=kubeadm"]
    assert "Checking the files" in on_a_terminal(*arguments, cwd=tmp_path)
    piped = subprocess.run(
        [sys.executable, "-m", "gpufleet", *arguments], cwd=tmp_path, capture_output=True
    )
    assert (piped.stderr, b"Checking" in piped.stdout) == (b"", False)
