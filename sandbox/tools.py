"""Installs the programs that the sandbox runs, from conda-forge into a cache folder."""

import asyncio
import fcntl
import hashlib
import os
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

CACHE = Path(
    os.environ.get("GPUFLEET_CACHE")
    or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpufleet"
)

SANDBOX = {
    "pulumi-core": "3.125.0",
    "pulumi-sdk-python": "3.125.0",
    "etcd": "3.4.16",
    "kubernetes-server": "1.34.3",
    "kubernetes-client": "1.34.3",
    "kubernetes-helm": "4.2.0",
    "talosctl": "1.12.6",
}
VALIDATORS = {
    "opentofu": "1.11.5",
    "terraform-provider-aws": "6.46.0",
    "terraform-provider-azurerm": "4.74.0",
    "terraform-provider-google": "7.33.0",
}


class SandboxError(Exception):
    """Says what stopped the sandbox."""


def installed(packages: Mapping[str, str] = SANDBOX) -> Path:
    """The folder that holds these packages, after installing them if need be."""
    prefix = CACHE / f"tools-{hashlib.sha256(repr(packages).encode()).hexdigest()[:12]}"
    complete = prefix / ".complete"
    if complete.exists():
        return prefix
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "install.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists():
            print(f"Installing {', '.join(packages)} into {prefix}", file=sys.stderr, flush=True)
            shutil.rmtree(prefix, ignore_errors=True)
            asyncio.run(_install(packages, prefix))
            complete.touch()
    return prefix


async def _install(packages: Mapping[str, str], prefix: Path) -> None:
    import rattler  # noqa: PLC0415  (slow to import, and needed once)

    specs = [rattler.MatchSpec(f"{name} =={version}") for name, version in packages.items()]
    platform = rattler.Platform.current()
    try:
        # They are self-contained Go programs, so their dependencies (a whole Python) are left out.
        found = await rattler.Gateway(cache_dir=CACHE / "repodata").query(
            ["conda-forge"], [platform], specs, recursive=False
        )
        records = sorted((r for source in found for r in source), key=lambda r: r.build_number)
        newest = {record.name.normalized: record for record in records}
        if missing := packages.keys() - newest.keys():
            raise SandboxError(f"conda-forge has no {', '.join(sorted(missing))} for {platform}.")
        await rattler.install(
            list(newest.values()), prefix, cache_dir=CACHE / "packages", show_progress=False
        )
    except SandboxError:
        raise
    except Exception as error:
        raise SandboxError(f"Installing from conda-forge failed: {error}") from error


if __name__ == "__main__":
    installed(SANDBOX)
    if "--validators" in sys.argv:
        installed(VALIDATORS)
