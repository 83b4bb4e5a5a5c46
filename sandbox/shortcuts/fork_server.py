"""Imports the slow SDKs once, then forks for each program or provider that Pulumi starts.

It never imports gpufleet, so each fork loads the code under test as a new process would.
"""

import atexit
import gc
import io
import marshal
import os
import pkgutil
import runpy
import signal
import socket
import sys
import tempfile
import threading
import traceback
from contextlib import suppress
from pathlib import Path

# The cloud SDKs load a module when it is first used, so each needs one of its classes named.
# Whatever is missing here is imported by the fork, only more slowly.
_PRELOADED = (
    "dill",
    "email.mime.multipart",
    "email.policy",
    "google.protobuf.json_format",
    "ibm_cloud_sdk_core.authenticators",
    "kubernetes.client:ApiClient",
    "kubernetes.config",
    "pulumi.dynamic",
    "pulumi.provider",
    "pulumi_aws:ec2.LaunchTemplate",
    "pulumi_aws:eks.NodeGroup",
    "pulumi_aws:eks.get_cluster",
    "pulumi_aws:iam.Role",
    "pulumi_azure:containerservice.KubernetesClusterNodePool",
    "pulumi_gcp:container.NodePool",
    "pulumi_kubernetes.apiextensions:CustomResource",
    "pulumi_kubernetes.helm.v3:Release",
    "pulumiverse_talos:machine.ConfigurationApply",
    "pydantic:BaseModel",
    "pydantic:TypeAdapter",
    "tarfile",
    "tomllib",
    "yaml",
)


def _preload() -> None:
    gc.disable()
    for name in _PRELOADED:
        pkgutil.resolve_name(name)


def _serve(path: Path) -> None:
    gc.freeze()  # Otherwise each fork's collector would walk, and so copy, all that was imported.
    gc.set_threshold(200_000)  # Most forks end before they have made so many objects.
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(socket.AF_UNIX) as listener:
        # The socket gets its name only when it accepts connections.
        starting = path.with_suffix(".new")
        listener.bind(str(starting))
        listener.listen()
        starting.rename(path)
        while True:
            with listener.accept()[0] as client:
                if os.fork() == 0:
                    try:
                        listener.close()
                        client.sendall(bytes([_run(_take_place_of(client)) % 256]))
                    finally:
                        os.killpg(os.getpid(), signal.SIGKILL)


def _take_place_of(client: socket.socket) -> list[str]:
    """Returns the client's arguments."""
    os.setpgid(0, 0)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for number, stream in enumerate(socket.recv_fds(client, 1, 3)[1]):
        os.dup2(stream, number)
        os.close(stream)
    # The server's own remember that they are files, in which one can seek.
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(io.FileIO(number, "w", closefd=False), errors=errors, write_through=True)
        for number, errors in ((1, "strict"), (2, "backslashreplace"))
    )
    with client.makefile("rb") as request:
        arguments, env, folder = marshal.load(request)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    # These were read from the server's environment during the imports.
    tempfile.tempdir = None
    sys.path[:0] = filter(None, env.get("PYTHONPATH", "").split(os.pathsep))
    for module in ("kubernetes.config", "kubernetes.config.kube_config"):
        location = env.get("KUBECONFIG", "~/.kube/config")
        vars(sys.modules[module])["KUBE_CONFIG_DEFAULT_LOCATION"] = location
    threading.Thread(target=_end_with, args=[client], daemon=True).start()
    return list(arguments)


def _end_with(client: socket.socket) -> None:
    """Pulumi and the tests kill the client, and mean this process and its children."""
    with suppress(OSError):
        client.recv(1)
    os.killpg(os.getpid(), signal.SIGKILL)


def _run(arguments: list[str]) -> int:
    """Does what `python SCRIPT` or `python -m MODULE` does, and returns the exit status."""
    try:
        if arguments[0] == "-m":
            sys.argv = arguments[1:]
            sys.path.insert(0, str(Path.cwd()))
            runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
        else:
            sys.argv = arguments
            sys.path.insert(0, str(Path(sys.argv[0]).parent))
            runpy.run_path(sys.argv[0], run_name="__main__")
    except SystemExit as stop:
        if isinstance(stop.code, int | None):
            return stop.code or 0
        print(stop.code, file=sys.stderr)
        return 1
    except BaseException:
        traceback.print_exc()
        return 1
    finally:
        atexit._run_exitfuncs()
    return 0


if __name__ == "__main__":
    # Without a socket it only imports, which saves the bytecode once for all the servers to come.
    _preload()
    if sys.argv[1:]:
        _serve(Path(sys.argv[1]))
