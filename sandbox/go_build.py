"""Builds one of the sandbox's Go modules into the cache."""

import hashlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from sandbox.tools import CACHE


def folder_for(module: Path) -> Path:
    """Its name changes with the module's source."""
    source = b"".join(path.read_bytes() for path in sorted(module.rglob("*")) if path.is_file())
    return CACHE / f"{module.name}-{hashlib.sha256(source).hexdigest()[:12]}"


def build(module: Path, *arguments: str, **env: str) -> Path:
    """:param arguments: For `go build`. What it writes to `bin/` becomes the returned folder."""
    target = folder_for(module)
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        shutil.copytree(module, folder, dirs_exist_ok=True)
        for command in (["go", "mod", "tidy"], ["go", "build", *arguments]):
            subprocess.run(command, cwd=folder, env=os.environ | env, check=True)
        shutil.rmtree(target, ignore_errors=True)
        return (Path(folder) / "bin").rename(target)
