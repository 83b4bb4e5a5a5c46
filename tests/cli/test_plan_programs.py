"""`gpufleet plan` on a user's own project: its stack, its environment and its failures."""

import hashlib
import json
import os
import signal
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path
from types import SimpleNamespace

import pytest

from gpufleet.cli.main import main
from gpufleet.testing.stacks import run_stack
from support import gpufleet, write_tree

IMPORTS = "import json, os, sys, pulumi, gpufleet\n"
RELEASE = "gpufleet.GpuOperatorRelease('gpu', pools=[gpufleet.Pool('a', 'k3s')], context='c')\n"
EXPORT_STACK = f"{RELEASE}pulumi.export('stack', pulumi.get_stack())"
PYTHON = "name: mine\nruntime: python\n"


@pytest.fixture
def plan(tmp_path, monkeypatch, capsys):
    """Plans a program in this process. The program's first line is the file's second."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setenv("PULUMI_HOME", str(tmp_path / "home"))
    for name in ("PULUMI_STACK", "PULUMI_BACKEND_URL", "VIRTUAL_ENV"):
        monkeypatch.delenv(name, raising=False)

    def run(program, *arguments, files=()):
        usual = {"Pulumi.yaml": PYTHON, "Pulumi.dev.yaml": "", "__main__.py": IMPORTS + program}
        write_tree(tmp_path, usual | dict(files))
        status = main(["plan", *arguments, "--json"])
        printed = json.loads(capsys.readouterr().out)
        said = "\n".join(it["message"] for it in printed["findings"]).replace(f"{tmp_path}/", "")
        return SimpleNamespace(status=status, said=said, json=printed)

    yield run
    sys.modules.pop("network", None)


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("{}['zone']", "KeyError: 'zone'"),
        ("pulumi.Output.from_input(0).apply(lambda n: 1 / n)", "ZeroDivisionError"),
        ("pulumi.export('a', pulumi.Output.from_input(0).apply(lambda n: 1 / n))", "ZeroDivision"),
        ("pools = [1,, 2]", "SyntaxError: invalid syntax"),
        ("sys.exit('Log in first')", "It called sys.exit('Log in first')."),
        ("pulumi.Output.from_input(3).apply(lambda n: sys.exit(n))", "It called sys.exit(3)."),
        ("pulumi.export('a', pulumi.Output.from_input('x').apply(lambda n: int(n)))", "ValueError"),
        ("pulumi.export('a', pulumi.Output.from_input('{').apply(json.loads))", "JSONDecodeError"),
        ("pulumi.Output.from_input('text').name", "AttributeError"),
        ("json.loads('{')", "JSONDecodeError"),
        ("gpufleet.EksGpuNodePool()", "TypeError"),
        ("raise pulumi.RunError('Not on Fridays.')", "Not on Fridays."),
        ("import pulumi_aws as aws; aws.s3.Bucket('b', bucket=object())", "ValueError: unexpected"),
    ],
)
def test_a_failure_shows_the_users_line(plan, line, reason):
    done = plan(f"{RELEASE}{line}\n")
    first, code = done.said.splitlines()
    assert (done.status, code.strip()) == (2, line)
    assert first.startswith(f"The program failed at __main__.py:3: {reason}")


@pytest.mark.parametrize("code", ["size = 1 / 0", "size = = 1"])
def test_a_failure_in_a_module_shows_its_caller_too(plan, code):
    lines = plan("import network", files={"network.py": f"\n\n{code}\n"}).said.splitlines()
    assert lines[0].startswith("The program failed at network.py:3:")
    assert [it.strip() for it in lines[1:]] == [
        code,
        "Called from __main__.py:2:",
        "import network",
    ]


@pytest.mark.parametrize(
    ("method", "command"),
    [
        ("require", "pulumi config set --stack dev mine:cluster VALUE"),
        ("require_secret", "pulumi config set --stack dev --secret mine:cluster"),
    ],
)
def test_missing_config_comes_with_the_command_that_sets_it(plan, method, command):
    line = f"pulumi.Config().{method}('cluster')"
    _, code, _, last = plan(line).said.splitlines()
    assert (code.strip(), last.strip()) == (line, command)


@pytest.mark.parametrize(
    "line",
    [
        "password = 'hunter2' + 1",
        "dict(login={'user': 'me', 'pass': 'hunter2'})[0]",
        "dict(password=\n    'hunter2' + 1)",
        "api_key = int('hunter2')",
        "pulumi.Output.secret('hunter2').apply(lambda text: int(text))",
        "pulumi.Output.secret(os.environ['HIDDEN']).apply(lambda text: int(text[:-1] + '2'))",
        "pulumi.export('a', pulumi.Output.secret(os.environ['HIDDEN']).apply(lambda t: int(t)))",
        "open('https://me:hunter2@example.com/x')",
    ],
)
def test_a_failure_shows_no_secret(plan, line, monkeypatch):
    monkeypatch.setenv("HIDDEN", "hunter3")
    said = plan(line).said
    assert "failed at __main__.py:" in said
    assert "hunter" not in said


def test_exiting_with_0_is_an_ordinary_end(plan):
    done = plan(f"{RELEASE}sys.exit(0)")
    assert (done.status, [it["name"] for it in done.json["pools"]]) == (0, ["a"])


def test_run_stack_runs_a_program_of_several_files_every_time(tmp_path):
    files = {"Pulumi.yaml": PYTHON, "__main__.py": "import sys, fleet; sys.exit(0)"}
    write_tree(tmp_path, files | {"fleet.py": IMPORTS + RELEASE})
    assert [len(run_stack(tmp_path, "dev").pools) for _ in range(2)] == [1, 1]


def test_a_stand_in_is_not_blamed_on_the_user(plan):
    aws = "import pulumi_aws as aws\n"
    crash = plan(f"{aws}json.loads(aws.ssm.get_parameter('pools').value)")
    assert "Only the cloud can answer aws.getParameter" in crash.said
    types = "instance_types=[aws.ssm.get_parameter('type').value]"
    refused = plan(f"{aws}gpufleet.EksGpuNodePool('a', cluster_name='c', {types})")
    assert (refused.status, "only the cloud knows" in refused.said) == (2, True)


def test_an_unknown_is_a_placeholder_in_the_json_and_the_files(plan, tmp_path):
    values = "values={'gfd': {'repository': pulumi.StackReference('a/b/c').get_output('mirror')}}"
    done = plan(RELEASE.replace("context=", f"{values}, context="), "--out", "out")
    (release,) = (it for it in done.json["resources"] if it["type"].endswith("v3:Release"))
    assert release["inputs"]["values"]["gfd"] == {"repository": "[unknown]"}
    assert done.json["values"]["gfd"] == {"repository": "[unknown]"}
    assert "[unknown]" in (tmp_path / "out/gpu-operator-values.yaml").read_text()


def test_a_program_without_a_component_cannot_be_planned(plan):
    done = plan("gpufleet.Pool('a', 'k3s')")
    assert (done.status, "declares no gpufleet component" in done.said) == (2, True)


def test_nor_can_one_that_has_only_other_stacks_pools(plan):
    pools = "pulumi.StackReference('team').get_output('pools')"
    done = plan(f"gpufleet.GpuOperatorRelease('gpu', pools=[{pools}], context='c')")
    assert (done.status, "another stack's" in done.said) == (2, True)


def test_removing_the_last_component_still_shows_its_effect(plan):
    before = plan("gpufleet.EksGpuNodePool('a', cluster_name='c', instance_types=['g6.xlarge'])")
    done = plan("", "--against", "old.json", files={"old.json": json.dumps(before.json)})
    assert (done.status, [it["effect"] for it in done.json["impact"]]) == (0, ["deletes-pool"])


@pytest.mark.parametrize("runtime", ["yaml", "{name: nodejs}"])
def test_another_language_is_sent_to_the_preview(plan, runtime):
    done = plan("", files={"Pulumi.yaml": f"name: mine\nruntime: {runtime}\n"})
    assert (done.status, "Run `pulumi preview` instead" in done.said) == (2, True)


@pytest.mark.parametrize(
    ("workspace", "env", "stack"),
    [
        ({"stack": "acme/mine/prod"}, {}, "prod"),
        ({"stack": "has-no-file"}, {}, "has-no-file"),
        ({"stack": "prod"}, {"PULUMI_STACK": "dev"}, "dev"),
        ({"stack": "dev", "stacks": {"file://~": "prod"}}, {}, "prod"),
        (
            {"stacks": {"file://~": "prod", "s3://a": "dev"}},
            {"PULUMI_BACKEND_URL": "s3://a"},
            "dev",
        ),
        ({"stacks": {"file://~": "prod", "s3://a": "dev"}}, {}, None),
        ([], {}, None),
    ],
)
def test_the_default_stack_is_the_selected_one(plan, tmp_path, monkeypatch, workspace, env, stack):
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    digest = hashlib.sha1(bytes(tmp_path / "Pulumi.yaml")).hexdigest()
    files = {f"home/workspaces/mine-{digest}-workspace.json": json.dumps(workspace)}
    done = plan(EXPORT_STACK, files=files | {"Pulumi.prod.yaml": ""})
    if stack:
        assert done.json["outputs"] == {"stack": stack}
    else:
        assert (done.status, "The stacks are: dev, prod." in done.said) == (2, True)


def test_or_else_the_only_one(plan):
    assert plan(EXPORT_STACK).json["outputs"] == {"stack": "dev"}


def test_the_program_learns_its_organisation_and_its_folder(plan, tmp_path):
    export = "pulumi.export('a', [pulumi.get_organization(), pulumi.get_root_directory()])"
    assert plan(RELEASE + export, "acme/dev").json["outputs"]["a"] == ["acme", str(tmp_path)]


def runtime(options):
    return f"name: mine\nruntime: {{name: python, options: {{{options}}}}}\n"


def environment(folder, *, has_gpufleet=True):
    """Makes an environment that has the module `only_here`, and borrows all of ours."""
    venv.create(folder, symlinks=True)
    borrow = f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})"
    files = {"only_here.py": ""} | ({"ours.pth": borrow} if has_gpufleet else {})
    write_tree(next(folder.glob("lib/python*/site-packages")), files)


NEEDS_ITS_OWN = f"{IMPORTS}import only_here\n{RELEASE}pulumi.export('prefix', sys.prefix)\n"
POETRY = "#!/bin/sh\necho $PWD/cache/mine\n"


@pytest.mark.parametrize(
    ("options", "files", "folder"),
    [
        ("virtualenv: venv", {}, "infra/venv"),
        ("toolchain: uv", {"pyproject.toml": ""}, ".venv"),
        ("", {"infra/uv.lock": ""}, "infra/.venv"),
        ("toolchain: poetry", {}, "infra/cache/mine"),
        ("", {}, "activated"),
    ],
)
def test_it_runs_in_the_projects_environment(tmp_path, options, files, folder):
    project = {"infra/Pulumi.yaml": runtime(options), "infra/__main__.py": NEEDS_ITS_OWN}
    write_tree(tmp_path, project | files | {"bin/poetry": POETRY})
    (tmp_path / "bin/poetry").chmod(0o700)
    environment(tmp_path / folder)
    env = {"PATH": str(tmp_path / "bin"), "VIRTUAL_ENV": str(tmp_path / "activated")}
    done = gpufleet("plan", "-s", "dev", "--json", cwd=tmp_path / "infra", env=env)
    assert done.json["outputs"] == {"prefix": str(tmp_path / folder)}


def test_pipes_and_the_status_pass_through_to_that_environment(tmp_path):
    pool = "gpufleet.EksGpuNodePool('a', cluster_name='c', instance_types=['g6.xlarge'], {})"
    program = f"{IMPORTS}import only_here\n{pool.format('protect_workloads=True')}"
    write_tree(tmp_path, {"Pulumi.yaml": runtime("virtualenv: venv"), "__main__.py": program})
    environment(tmp_path / "venv")
    before = gpufleet("plan", "dev", "--json", cwd=tmp_path).stdout.encode()
    write_tree(tmp_path, {"__main__.py": program.replace("g6.", "g5.")})
    done = gpufleet("plan", "dev", "--against", "/dev/stdin", cwd=tmp_path, stdin=before)
    assert (done.returncode, "workloads-protected" in done.stdout) == (1, True)


def test_and_so_does_ctrl_c(tmp_path):
    program = "import only_here\nprint('running', flush=True)\nwhile True: pass"
    write_tree(tmp_path, {"Pulumi.yaml": runtime("virtualenv: venv"), "__main__.py": program})
    environment(tmp_path / "venv")
    with subprocess.Popen(
        [sys.executable, "-m", "gpufleet", "plan", "dev"],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert process.stderr.readline() == b"running\n"
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130


def test_a_python_that_leads_back_here_is_started_only_once(tmp_path):
    script = f'#!/bin/sh\necho "$@" >> {tmp_path}/calls\nexec {sys.executable} "$@"\n'
    files = {"Pulumi.yaml": runtime("virtualenv: venv"), "__main__.py": IMPORTS + RELEASE}
    write_tree(tmp_path, files | {"venv/bin/python": script})
    (tmp_path / "venv/bin/python").chmod(0o700)
    assert gpufleet("plan", "dev", cwd=tmp_path).returncode == 0
    assert (tmp_path / "calls").read_text().count("-m gpufleet") == 1


def test_no_process_is_started_if_the_environment_is_this_one(plan, monkeypatch):
    monkeypatch.delattr(subprocess, "check_output")
    monkeypatch.delattr(os, "execve")
    own = {"Pulumi.yaml": runtime(f"virtualenv: {sys.prefix}")}
    assert plan(RELEASE, files=own).status == 0


@pytest.mark.parametrize("state", ["does not exist yet", "has no gpufleet"])
def test_without_that_environment_it_runs_here_and_says_what_installs_a_package(plan, state):
    if state == "has no gpufleet":
        environment(Path("venv"), has_gpufleet=False)
    files = {"Pulumi.yaml": runtime("virtualenv: venv")}
    assert plan(RELEASE, files=files).status == 0
    lines = plan("import only_here", files=files).said.splitlines()
    assert "No module named 'only_here'" in lines[0]
    assert f"environment venv {state}" in lines[-2]
    assert lines[-1].strip() == "pulumi install"
