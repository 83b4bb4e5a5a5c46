"""Finds the real Kubernetes provider plugin, or builds it with Go (`make provider`)."""

import shutil
import sys
from pathlib import Path

from sandbox import go_build

NAME = "pulumi-resource-kubernetes"
_SOURCE = Path(__file__).parent / "provider"


def find() -> Path | None:
    on_path = shutil.which(NAME)
    downloaded = (Path.home() / ".pulumi/plugins").glob(f"resource-kubernetes-v4*/{NAME}")
    newest_first = sorted(downloaded, key=lambda path: -path.stat().st_mtime)
    candidates = [
        *([Path(on_path)] if on_path else []),
        *newest_first,
        go_build.folder_for(_SOURCE) / NAME,
    ]
    return next((path for path in candidates if path.is_file()), None)


def build() -> Path:
    return go_build.build(_SOURCE, "-o", f"bin/{NAME}", ".") / NAME


if __name__ == "__main__":
    if not (plugin := find()):
        if not shutil.which("go"):
            sys.exit("Building the provider needs Go. Without it the sandbox uses its stand-in.")
        print(
            "Building the Kubernetes provider; a first build takes about ten minutes.", flush=True
        )
        plugin = build()
    print(f"Kubernetes provider: {plugin}")
