"""Builds one of the sandbox's Go modules into the cache."""

import hashlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from sandbox.tools import CACHE


def folder_for(module: Path) -> Path:
    """Its name changes with the module's source."""
    source = b"".join(path.read_bytes() for path in sorted(module.rglob("*")) if path.is_file())
    return CACHE / f"{module.name}-{hashlib.sha256(source).hexdigest()[:12]}"


def build(
    module: Path, *arguments: str, prepare: Callable[[Path], None] | None = None, **env: str
) -> Path:
    """Runs `go build` on a copy of the module. What that writes to `bin/` is returned as a folder.

    :param prepare: Changes the copy, once its dependencies are downloaded.
    """
    target = folder_for(module)
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        shutil.copytree(module, folder, dirs_exist_ok=True)
        subprocess.run(["go", "mod", "tidy"], cwd=folder, env=os.environ | env, check=True)
        if prepare:
            prepare(Path(folder))
        subprocess.run(["go", "build", *arguments], cwd=folder, env=os.environ | env, check=True)
        shutil.rmtree(target, ignore_errors=True)
        return (Path(folder) / "bin").rename(target)
