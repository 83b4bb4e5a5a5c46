"""Finds the real Kubernetes provider plugin, or builds it with Go (`make provider`)."""

import hashlib
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from sandbox.tools import CACHE

NAME = "pulumi-resource-kubernetes"
_SOURCE = Path(__file__).parent / "provider"


def _built() -> Path:
    source = b"".join(path.read_bytes() for path in sorted(_SOURCE.iterdir()))
    return CACHE / f"provider-{hashlib.sha256(source).hexdigest()[:12]}" / NAME


def find() -> Path | None:
    on_path = shutil.which(NAME)
    downloaded = (Path.home() / ".pulumi/plugins").glob(f"resource-kubernetes-v4*/{NAME}")
    newest_first = sorted(downloaded, key=lambda path: -path.stat().st_mtime)
    candidates = [*([Path(on_path)] if on_path else []), *newest_first, _built()]
    return next((path for path in candidates if path.is_file()), None)


def build() -> Path:
    target = _built()
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        shutil.copytree(_SOURCE, folder, dirs_exist_ok=True)
        subprocess.run(["go", "mod", "tidy"], cwd=folder, check=True)
        subprocess.run(["go", "build", "-o", NAME, "."], cwd=folder, check=True)
        return (Path(folder) / NAME).rename(target)


if __name__ == "__main__":
    if not (plugin := find()):
        if not shutil.which("go"):
            sys.exit("Building the provider needs Go. Without it the sandbox uses its stand-in.")
        print(
            "Building the Kubernetes provider; a first build takes about ten minutes.", flush=True
        )
        plugin = build()
    print(f"Kubernetes provider: {plugin}")
