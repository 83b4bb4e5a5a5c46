"""`gpufleet init`: what it writes, what it refuses, and where the project gets gpufleet from."""

import errno
import json
import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import pytest

from gpufleet.cli.main import main
from gpufleet.cli.projects.kinds import KINDS
from gpufleet.core.inputs.project import Project
from support import gpufleet, run, write_tree
from support.first_steps import commands_under

FILES = {"__main__.py", "test_program.py", "Pulumi.yaml", "Pulumi.dev.yaml", "requirements.txt"}
COMMIT = "0123456789abcdef0123456789abcdef01234567"
GIT = {"vcs_info": {"vcs": "git", "commit_id": COMMIT, "requested_revision": "main"}}
WHEEL = f"gpufleet-{metadata.version('gpufleet')}-py3-none-any.whl"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "gpus").mkdir()
    monkeypatch.chdir(tmp_path / "gpus")
    return tmp_path / "gpus"


@pytest.fixture
def init(folder, capsys):
    def run(*arguments):
        status = main(["init", *arguments, "--json"])
        printed = capsys.readouterr()
        return SimpleNamespace(status=status, stderr=printed.err, **json.loads(printed.out))

    return run


@pytest.fixture
def installed_from(tmp_path, monkeypatch):
    """Replaces the record of where gpufleet came from. `TOP` in it stands for `tmp_path`."""
    real = metadata.distribution("gpufleet")

    def record(direct_url):
        files = {name: real.read_text(name) for name in ("METADATA", "WHEEL", "entry_points.txt")}
        if direct_url is not None:
            files["direct_url.json"] = json.dumps(direct_url).replace("TOP", str(tmp_path))
        write_tree(tmp_path / "info", files)
        monkeypatch.setattr(metadata, "distribution", lambda _: real.at(tmp_path / "info"))

    return record


def test_plan_and_pytest_pass_at_once(folder):
    assert gpufleet("init", "existing", cwd=folder).returncode == 0
    assert {path.name for path in folder.iterdir()} == {*FILES, ".gitignore"}
    assert gpufleet("plan", "-s", "dev", "--json", cwd=folder).json["findings"] == []
    run(Path(sys.executable).with_name("pytest"), cwd=folder)


def test_it_loads_no_pulumi_and_so_needs_no_extra(folder):
    script = "from gpufleet.cli.main import main; assert main(['init', 'aks']) == 0"
    checking = "import sys; assert not [it for it in sys.modules if it.startswith('pulumi')]"
    run(sys.executable, "-c", f"{script}; {checking}", cwd=folder)


def test_it_prints_the_commands_of_the_manual(folder, capsys):
    assert main(["init", "eks"]) == 0
    printed = [line[2:] for line in capsys.readouterr().out.splitlines() if line.startswith("  ")]
    assert printed == commands_under("Name your cluster", "Check it", "Deploy")


def test_without_a_kind_it_lists_them(folder, init, capsys):
    assert main(["init"]) == 0
    assert {*KINDS} <= {*capsys.readouterr().out.split()}
    assert [*init().kinds] == [*KINDS]
    assert [*folder.iterdir()] == []


@pytest.mark.parametrize(
    ("given", "meant"),
    [("EKS", "eks"), ("gke", "gcp-spot"), ("karpenter", "eks-karpenter"), ("../eks", "eks")],
)
def test_a_wrong_kind_gets_the_nearest(folder, init, given, meant):
    done = init(given)
    assert done.status == 2
    assert f"Did you mean {meant!r}?" in done.findings[0]["message"]
    assert all(kind in done.findings[0]["message"] for kind in KINDS)
    assert [*folder.iterdir()] == []


def test_it_names_all_that_is_in_the_way_and_writes_nothing(folder, init):
    write_tree(folder, {"requirements.txt": "mine", "Pulumi.yml": "name: mine"})
    (folder / "__main__.py").symlink_to(folder / "nowhere")
    done = init("eks")
    assert done.status == 2
    assert "has __main__.py, requirements.txt, Pulumi.yml," in done.findings[0]["message"]
    assert len([*folder.iterdir()]) == 3
    assert (folder / "requirements.txt").read_text() == "mine"


def test_a_gitignore_is_kept_and_an_outer_project_is_named(folder, init):
    write_tree(folder.parent, {"Pulumi.yaml": "name: outer", "gpus/.gitignore": "mine"})
    done = init("eks")
    assert (done.status, {*done.files}) == (0, FILES)
    assert (folder / ".gitignore").read_text() == "mine"
    outer, ignored = done.notes
    assert str(folder.parent) in outer
    assert ".venv/" in ignored
    assert Project.find(folder).name == "gpus"


def test_a_failed_write_leaves_nothing_behind(folder, init, installed_from, monkeypatch):
    opened = Path.open

    def until_the_last_file(path, *arguments, **options):
        if path.suffix == ".whl":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return opened(path, *arguments, **options)

    installed_from(None)
    monkeypatch.setattr(Path, "open", until_the_last_file)
    done = init("eks")
    assert done.status == 2
    assert "No space left on device" in done.findings[0]["message"]
    assert [*folder.iterdir()] == []


@pytest.mark.parametrize(
    ("called", "name"),
    [
        ("ML team's GPUs", "ML-team-s-GPUs"),
        ("café.v2", "cafe-v2"),
        ("显卡", "gpus"),
        ("gpufleet", "gpufleet-gpus"),
        ("aws", "aws-gpus"),
        ("true", "true"),
        ("010", "010"),
        ("x" * 200, "x" * 90),
    ],
)
def test_any_folder_gives_a_valid_name(folder, init, monkeypatch, called, name):
    (folder / called).mkdir()
    monkeypatch.chdir(folder / called)
    assert init("eks").project == name
    config, _ = Project.find(folder / called).config("dev")
    assert config == {"aws:region": "us-west-2", f"{name}:cluster_name": "YOUR_CLUSTER"}


@pytest.mark.parametrize(
    ("url", "more", "required"),
    [
        ("file://TOP/my%20clone", {"dir_info": {"editable": True}}, "file://TOP/my%20clone"),
        ("file://TOP/my clone", GIT, f"git+file://localhostTOP/my%20clone@{COMMIT}"),
        (
            "https://me:s3cret@example.com/ml/infra.git",
            {**GIT, "subdirectory": "tools/gpufleet"},
            f"git+https://example.com/ml/infra.git@{COMMIT}#subdirectory=tools/gpufleet",
        ),
        ("https://s3cret@example.com/a.git", GIT, f"git+https://example.com/a.git@{COMMIT}"),
        ("https://${KEY}@example.com/a", GIT, f"git+https://${{KEY}}@example.com/a@{COMMIT}"),
        ("ssh://git@example.com/a.git", GIT, f"git+ssh://git@example.com/a.git@{COMMIT}"),
        (
            "https://example.com/gpufleet.tar.gz",
            {"archive_info": {"hashes": {"sha256": "ab12"}}},
            "https://example.com/gpufleet.tar.gz#sha256=ab12",
        ),
    ],
)
def test_it_requires_gpufleet_from_where_it_came(folder, init, installed_from, url, more, required):
    (folder.parent / "my clone").mkdir()
    installed_from({"url": url, **more})
    assert init("eks").notes == []
    expected = f"gpufleet[aws] @ {required.replace('TOP', str(folder.parent))}\npytest\n"
    assert (folder / "requirements.txt").read_text() == expected


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        (None, "Nothing records"),
        (["no", "record"], "Nothing records"),
        ({"url": f"file://TOP/{WHEEL}", "archive_info": {}}, "is gone"),
        ({"url": f"https://example.com/{WHEEL}?token=s3cret"}, "may hold a credential"),
        ({"url": "https://example.com/a", **GIT, "subdirectory": "a b"}, "cannot name"),
    ],
)
def test_without_a_usable_origin_it_gets_a_copy(folder, init, installed_from, record, reason):
    installed_from(record)
    (note,) = init("eks").notes
    assert reason in note
    assert "s3cret" not in note
    assert (folder / "requirements.txt").read_text() == f"./vendor/{WHEEL}[aws]\npytest\n"


def test_pip_installs_that_copy_whole(folder, init, installed_from, tmp_path):
    installed_from(None)
    init("eks")
    target, other = tmp_path / "target", tmp_path / "other"
    options = ("--no-index", "--no-deps", "--no-compile", "--target", target)
    requirement = (folder / "requirements.txt").read_text().splitlines()[0]
    run(sys.executable, "-m", "pip", "install", *options, requirement, cwd=folder)

    other.mkdir()
    env = {**os.environ, "PYTHONPATH": str(target)}
    subprocess.run([target / "bin/gpufleet", "init", "talos"], cwd=other, env=env, check=True)
    assert (folder / "vendor" / WHEEL).as_uri() in (other / "requirements.txt").read_text()
