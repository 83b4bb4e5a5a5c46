"""Finds Prometheus's `promtool`, or unpacks Debian's into the cache (`make promtool`)."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from sandbox.tools import CACHE

_UNPACKED = CACHE / "promtool"


def find() -> Path | None:
    on_path = shutil.which("promtool")
    return Path(on_path) if on_path else _UNPACKED if _UNPACKED.is_file() else None


def _unpack() -> Path:
    """It needs no root, and starts no Prometheus. conda-forge's package lacks promtool."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as name:
        folder = Path(name)
        (folder / "lists/partial").mkdir(parents=True)
        own = [f"-oDir::State::Lists={folder}/lists", f"-oDir::Cache={folder}", "-qq"]
        subprocess.run(["apt-get", *own, "update"], check=True)
        # Newer releases of Debian have a package of its own for it.
        own_package = subprocess.check_output(["apt-cache", *own, "search", "-n", "^promtool$"])
        package = "promtool" if own_package else "prometheus"
        subprocess.run(["apt-get", *own, "download", package], cwd=folder, check=True)
        subprocess.run(["dpkg-deb", "--extract", *folder.glob("*.deb"), folder], check=True)
        return (folder / "usr/bin/promtool").rename(_UNPACKED)


if __name__ == "__main__":
    if not (find() or shutil.which("apt-get")):
        sys.exit("Put promtool on the PATH. Without it, the tests of the alerts are skipped.")
    print(f"promtool: {find() or _unpack()}")
