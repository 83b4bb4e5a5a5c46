"""Finds the real Kubernetes provider plugin, or builds it with Go (`make provider`)."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import yaml

from sandbox import go_build
from sandbox.tools import SandboxError

NAME = "pulumi-resource-kubernetes"
_SOURCE = Path(__file__).parent / "provider"
_MODULE = "github.com/pulumi/pulumi-kubernetes/provider/v4"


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
    return go_build.build(_SOURCE, "-o", f"bin/{NAME}", ".", prepare=_use_edited_source) / NAME


def _use_edited_source(folder: Path) -> None:
    """Has the module in `folder` build a copy of the provider's source, with `edits.yaml` made."""
    locate = ["go", "list", "-m", "-f", "{{.Dir}}", _MODULE]
    original = Path(subprocess.check_output(locate, cwd=folder, text=True).strip())
    edited = folder / "edited"
    # Go keeps its downloads read-only, and copytree would copy that.
    for file in (path for path in original.rglob("*") if path.is_file()):
        copy = edited / file.relative_to(original)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    for edit in yaml.safe_load((folder / "edits.yaml").read_text()):
        file = edited / edit["file"]
        text, count = re.subn(edit["find"], edit["put"], file.read_text())
        if not count:
            raise SandboxError(f"The provider's {edit['file']} has no match for {edit['find']}")
        file.write_text(text)
    subprocess.run(["go", "mod", "edit", f"-replace={_MODULE}=./edited"], cwd=folder, check=True)


if __name__ == "__main__":
    if not (plugin := find()):
        if not shutil.which("go"):
            sys.exit("Building the provider needs Go. Without it the sandbox uses its stand-in.")
        print(
            "Building the Kubernetes provider; a first build takes about ten minutes.", flush=True
        )
        plugin = build()
    print(f"Kubernetes provider: {plugin}")
