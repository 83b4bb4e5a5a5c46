"""Builds a newer Pulumi with Go, and installs what TypeScript programs need (`make engine`)."""

import shutil
import subprocess
import sys
from pathlib import Path

from sandbox import go_build
from sandbox.tools import CACHE

VERSION = "3.245.0"
_SOURCE = Path(__file__).parent / "engine"
_NODE_PACKAGES = (f"@pulumi/pulumi@{VERSION}", "typescript@5.9.3", "@types/node@20.19.0")
_NODE = CACHE / f"node-{VERSION}"


def find() -> Path | None:
    """The folder with `pulumi`, its YAML host and `typescript-sdk`."""
    built = go_build.folder_for(_SOURCE)
    return built if built.is_dir() else None


def node_modules() -> Path | None:
    is_usable = shutil.which("node") and (_NODE / ".complete").exists()
    return _NODE / "node_modules" if is_usable else None


def _build() -> Path:
    stamp = f"-X github.com/pulumi/pulumi/sdk/v3/go/common/version.Version=v{VERSION}"
    # Without optimisation it builds in half the time.
    flags = ("-gcflags=all=-N -l", f"-ldflags=-s -w {stamp}")
    return go_build.build(_SOURCE, *flags, "-o", "bin/", "tool", "./...", CGO_ENABLED="0")


def _install_node_packages() -> None:
    options = ("--prefix", str(_NODE), "--ignore-scripts", "--no-audit", "--no-fund")
    subprocess.run(["npm", "install", *options, *_NODE_PACKAGES], check=True)
    (_NODE / ".complete").touch()


if __name__ == "__main__":
    if not (engine := find()):
        if not shutil.which("go"):
            sys.exit("Building the engine needs Go. Without it, its tests are skipped.")
        print(f"Building Pulumi {VERSION}; a first build takes about five minutes.", flush=True)
        engine = _build()
    if not node_modules() and shutil.which("npm"):
        _install_node_packages()
    print(f"Pulumi {VERSION}: {engine}")
    print(f"TypeScript: {node_modules() or 'not installed, because it needs Node.js and npm'}")
