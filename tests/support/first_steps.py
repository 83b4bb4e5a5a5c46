"""A new user's terminal in the sandbox, and the commands that docs/start.md gives to that user."""

import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import distributions
from pathlib import Path

from sandbox.tools import CACHE, SandboxError
from support import ROOT, run

START = (ROOT / "docs/start.md").read_text()
# What pip needs to reach its index from this machine.
_PIP_SETTINGS = re.compile(r"PIP_.*|SSL_CERT_.*|REQUESTS_CA_BUNDLE")


def blocks_under(heading, language):
    section = re.search(rf"^## {heading}\n(.*?)(?=^## |\Z)", START, re.DOTALL | re.MULTILINE)[1]
    return re.findall(f"```{language}\n(.*?)```", section, re.DOTALL)


def commands_under(*headings):
    """The shell commands in those sections of start.md."""
    blocks = (block for heading in headings for block in blocks_under(heading, "sh"))
    return [line for block in blocks for line in block.splitlines()]


def git_repository(folder):
    """Commits the package alone into a new repository there, and returns the folder."""
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "components", folder / "components", ignore=ignored)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for command in (["init"], ["add", "."], [*author, "commit", "-m."]):
        run("git", *command, cwd=folder)
    return folder


def wheel(folder):
    """Builds gpufleet's wheel there, and returns its path."""
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, ROOT)
    return next(folder.glob("*.whl"))


class Terminal:
    """A shell on a machine that has Python and Pulumi, but no gpufleet and no login."""

    def __init__(self, rig, **own_values):
        """:param own_values: What the user types in place of words such as `YOUR_CLUSTER`."""
        self._home, self._own_values = rig.cluster.folder, own_values
        pins = self._home / "constraints.txt"
        others = (it for it in distributions() if it.name != "gpufleet")
        pins.write_text("".join(f"{it.name}=={it.version}\n" for it in others))
        ours, python = str(Path(sys.executable).parent), str(Path(sys.executable).resolve().parent)
        path = [python if it == ours else it for it in rig.env["PATH"].split(os.pathsep)]
        login = ("PULUMI_BACKEND_URL", "PULUMI_CONFIG_PASSPHRASE")
        self._env = {
            **{name: value for name, value in rig.env.items() if name not in login},
            **{name: value for name, value in os.environ.items() if _PIP_SETTINGS.fullmatch(name)},
            "PATH": os.pathsep.join(path),
            "PWD": str(self._home),
            "PIP_CACHE_DIR": str(CACHE / "pip"),
            "PIP_CONSTRAINT": str(pins),
            "PIP_NO_COMPILE": "0",  # pip reads this as "do not compile".
            "PULUMI_SKIP_CONFIRMATIONS": "true",  # As if the user answered yes.
        }

    @property
    def folder(self):
        return Path(self._env["PWD"])

    def run(self, *commands):
        """Runs each in the folder and environment that the last left. Returns what they printed."""
        return "".join(map(self._run, commands))

    def install_gpufleet(self):
        """Logs in and installs `YOUR_SOURCE` as start.md says, which leads into a new folder."""
        self.run(*commands_under("Log in", "Install gpufleet"))

    def _run(self, command):
        typed = re.sub(r"YOUR_\w+", lambda it: str(self._own_values.get(it[0], it[0])), command)
        saved = self._home / "environment"
        done = subprocess.run(
            ["bash", "-c", f'{typed} && env -0 > "$0"', saved],
            cwd=self.folder,
            env=self._env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        if done.returncode:
            raise SandboxError(f"{typed} failed.\n{done.stdout}")
        self._env = dict(it.split("=", 1) for it in saved.read_text().split("\0") if it)
        return done.stdout
