"""Neither Ctrl-C nor a reader that goes away gives a traceback or a misleading status."""

import os
import signal
import subprocess
import sys

import pytest

from gpufleet.cli.main import main

GPUFLEET = [sys.executable, "-m", "gpufleet"]


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ("check --platform kubeadm", 0),
        ("check --platform kubeadm --json", 0),
        ("check --platform eks-al2023", 1),
        ("check --platform kubeadm missing.yaml", 2),
        ("check --platform kubeadm missing.yaml --json", 2),
        ("check --no-such-option", 2),
        ("--help", 0),
    ],
)
def test_a_closed_pipe_does_not_change_the_status(arguments, status):
    reader, writer = os.pipe()
    os.close(reader)
    command = [*GPUFLEET, *arguments.split()]
    done = subprocess.run(command, input=b"", stdout=writer, stderr=writer, check=False)
    os.close(writer)
    assert done.returncode == status


def test_ctrl_c_while_it_waits_for_input(tmp_path):
    os.mkfifo(pipe := tmp_path / "values.yaml")
    process = subprocess.Popen(
        [*GPUFLEET, "check", pipe, "--platform=kubeadm"],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    with pipe.open("w"):  # This returns once the command has opened the other end.
        process.send_signal(signal.SIGINT)
        assert (process.communicate()[1], process.returncode) == (b"", 130)


@pytest.mark.parametrize(
    ("module", "arguments"),
    [("plan", "plan a"), ("doctor", "doctor"), ("import_", "import")],
)
def test_ctrl_c_in_any_command(module, arguments, monkeypatch):
    def interrupted(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(f"gpufleet.cli.{module}.run", interrupted)
    assert main(arguments.split()) == 130


def test_a_check_of_one_file_loads_no_library_that_it_does_not_need(tmp_path):
    (tmp_path / "values.yaml").write_text("driver: {enabled: true}")
    command = [sys.executable, "-X", "importtime", "-m", "gpufleet", "check", "values.yaml"]
    done = subprocess.run(
        [*command, "--platform=k3s"], cwd=tmp_path, capture_output=True, text=True
    )
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "yaml" in loaded
    assert not loaded & {"rich", "argcomplete", "pydantic", "kubernetes", "lark", "jsonpatch"}
