"""A folder that Pulumi takes for a virtual environment, but whose Python starts at once."""

import shlex
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from sandbox.processes import daemon, output_of, wait_for
from sandbox.tools import SandboxError

_HERE = Path(__file__).parent
_LIST_PACKAGES = "-m pip list -v --format json"
# A fork keeps its parent's hash seed. Two servers take turns, so that a program whose output
# depends on the order of a set can still differ between an `up` and the preview that follows.
_SERVERS = ("0", "1")

_LAUNCHER = """#!/bin/sh
{exports}
case "$*" in
"{list_packages}") exec cat {folder}/packages.json ;;
*/pulumi-language-python-exec\\ * | */pulumi-resource-gpufleet\\ *)
    if rmdir {folder}/odd-turn 2>/dev/null; then turn=1; else turn=0; mkdir -p {folder}/odd-turn; fi
    exec {python} -I -S {client} {folder}/$turn.socket "$@" ;;
"-u -m pulumi.dynamic"*)
    shift
    exec {python} -I -S {client} {folder}/$(($$ % 2)).socket "$@" ;;
"-m gpufleet "*) exec {python} -I -S {client} {folder}/$(($$ % 2)).socket "$@" ;;
*) exec {python} "$@" ;;
esac
"""


@contextmanager
def fork_servers(folder: Path) -> Iterator[Path]:
    with ExitStack() as running:
        servers = {}
        for name in _SERVERS:
            script, socket = _HERE / "fork_server.py", folder / f"{name}.socket"
            command = [sys.executable, "-I", "-u", str(script), str(socket)]
            servers[name] = running.enter_context(daemon(command, folder / f"{name}.log"))
        # Pulumi asks for this list before every run, to learn which plugins a program needs.
        packages = output_of(
            [sys.executable, *_LIST_PACKAGES.split(), "--disable-pip-version-check"],
            {"HOME": str(folder)},
        )
        (folder / "packages.json").write_text(packages)

        def are_listening() -> bool:
            for name, server in servers.items():
                if server.poll() is not None:
                    log = (folder / f"{name}.log").read_text()
                    raise SandboxError(f"The fork server stopped:\n{log[-2000:]}")
            return all((folder / f"{name}.socket").exists() for name in servers)

        wait_for("the fork servers", are_listening)
        yield folder


def warm_python(servers: Path, original: Path) -> Path:
    """:param original: Ours, or one that differs from ours only in its gpufleet."""
    paths = {
        "folder": servers,
        "python": original / "bin/python",
        "client": _HERE / "fork_client.py",
    }
    quoted = {name: shlex.quote(str(path)) for name, path in paths.items()}
    exports = ""
    if original != Path(sys.prefix):
        packages = next(original.glob("lib/python*/site-packages"))
        exports = f"export PYTHONPATH={shlex.quote(str(packages))}"
    folder = Path(tempfile.mkdtemp(dir=servers))
    launcher = folder / "bin/python"
    launcher.parent.mkdir()
    launcher.write_text(_LAUNCHER.format(list_packages=_LIST_PACKAGES, exports=exports, **quoted))
    launcher.chmod(0o700)
    return folder
