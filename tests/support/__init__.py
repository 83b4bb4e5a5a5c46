"""Helpers that several test modules share."""

import json
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
import yaml

from gpufleet import Refused, testing
from gpufleet.core.values import merge, nested

ROOT = Path(__file__).parents[2]
STACKS = sorted(
    path.stem.removeprefix("Pulumi.") for path in (ROOT / "stacks").glob("Pulumi.*.yaml")
)


def cases(name):
    return yaml.safe_load((ROOT / "tests/cases" / f"{name}.yaml").read_text())


def refusal(program):
    """The findings that refuse a program."""
    with pytest.raises(Refused) as refused:
        testing.run(program)
    return refused.value.findings


def assert_refused(program, key, *phrases):
    findings = refusal(program)
    on_key = "\n".join(str(finding) for finding in findings if finding.key == key)
    assert on_key, findings
    for phrase in phrases:
        assert phrase in on_key


class GkeClusters(testing.Mocks):
    """The GKE cluster named `private` gives its nodes no public address."""

    def call(self, args):
        answer, failures = super().call(args)
        network = {"enablePrivateNodes": args.args.get("name") == "private"}
        return answer | {"privateClusterConfigs": [network]}, failures


def as_values(by_path):
    values = {}
    for path, value in by_path.items():
        values = merge(values, nested(path, value))
    return values


def summary(findings):
    return [(finding.rule, finding.severity, finding.key) for finding in findings]


def gpufleet(*arguments, cwd=ROOT, stdin=b"", env=None, python=sys.executable):
    """Runs the command as a user would."""
    done = subprocess.run(
        [python, "-m", "gpufleet", *map(str, arguments)],
        cwd=cwd,
        input=stdin,
        env=env,
        capture_output=True,
        check=False,
    )
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    assert "Traceback" not in done.stderr
    if "--json" in arguments:
        done.json = json.loads(done.stdout)
    return done


def run(*command, cwd=None):
    subprocess.run([str(part) for part in command], cwd=cwd, check=True, capture_output=True)


def environment_with(source, folder):
    """Borrows this environment's dependencies, but not its editable link to the checkout."""
    venv.create(folder, symlinks=True)
    packages = next(folder.glob("lib/python*/site-packages"))
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "gpufleet" not in entry.name:
            (packages / entry.name).symlink_to(entry)
    options = ("--no-index", "--no-build-isolation")
    run(folder / "bin/python", "-m", "pip", "install", *options, f"gpufleet[aws] @ {source}")
    assert (packages / "gpufleet/py.typed").is_file()
    return folder


def write_tree(top, files):
    """Each file's content is text, bytes, a document, or a tuple of documents."""
    for name, content in files.items():
        if not isinstance(content, str | bytes):
            documents = content if isinstance(content, tuple) else [content]
            content = yaml.safe_dump_all(documents, sort_keys=False)
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_bytes(content if isinstance(content, bytes) else content.encode())
