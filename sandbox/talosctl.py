"""Generates, patches and validates machine configurations with the real talosctl."""

from collections.abc import Sequence
from pathlib import Path

from sandbox import tools
from sandbox.processes import LOOPBACK, output_of


def _run(folder: Path, *arguments: str | Path) -> str:
    return output_of([tools.installed() / "bin/talosctl", *arguments], {"HOME": str(folder)})


def generate(folder: Path) -> tuple[Path, Path]:
    """A talosconfig and a worker's configuration, for a cluster that does not exist."""
    _run(folder, "gen", "config", "sandbox", f"https://{LOOPBACK}:6443", "--force", "-o", folder)
    return folder / "talosconfig", folder / "worker.yaml"


def patched(folder: Path, base: str, patches: Sequence[str]) -> str:
    """Raises SandboxError unless the result passes strict validation."""
    before, after = folder / "base.yaml", folder / "patched.yaml"
    before.write_text(base)
    options = [option for patch in patches for option in ("--patch", patch)]
    _run(folder, "machineconfig", "patch", before, *options, "--output", after)
    _run(folder, "validate", "--strict", "--mode=metal", "--config", after)
    return after.read_text()
