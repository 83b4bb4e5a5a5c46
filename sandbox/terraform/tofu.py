"""Runs OpenTofu on a Pulumi program's resources."""

import json
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from gpufleet.testing import Resource
from sandbox import tools
from sandbox.processes import GO_SETTINGS, output_of
from sandbox.terraform import providers, translation
from sandbox.terraform.fake_gke import FakeGke
from sandbox.terraform.server import fake_clouds


class Tofu:
    def __init__(self, folder: Path, env: Mapping[str, str]) -> None:
        self._folder = folder
        self._env = {**GO_SETTINGS, "HOME": str(folder), **env}
        self._command = [str(tools.installed(tools.VALIDATORS) / "bin/tofu"), f"-chdir={folder}"]

    def mistakes_in(self, resources: Iterable[Resource]) -> list[str]:
        self._declare(resources)
        # A configuration with mistakes makes the command fail, so its status is not checked.
        command = [*self._command, "validate", "-json"]
        done = subprocess.run(command, env=self._env, capture_output=True, text=True, check=False)
        return [f"{it['summary']} {it['detail']}" for it in json.loads(done.stdout)["diagnostics"]]

    def apply(self, resources: Iterable[Resource]) -> None:
        self._declare(resources)
        # The provider sleeps for seconds after creating each launch template, so all sleep at once.
        self._run("apply", "-auto-approve", "-no-color", "-parallelism=100")

    def plan(self, resources: Iterable[Resource]) -> dict[str, dict[str, Any]]:
        """The change that is planned for each resource, by its name."""
        self._declare(resources)
        self._run("plan", "-refresh=false", "-no-color", "-out=plan")
        changes = json.loads(self._run("show", "-json", "plan"))["resource_changes"]
        return {item["name"]: item["change"] for item in changes}

    @cached_property
    def _schemas(self) -> Mapping[str, Any]:
        found = json.loads(self._run("providers", "schema", "-json"))["provider_schemas"]
        return {
            kind: schema["block"]
            for provider in found.values()
            for kind, schema in provider["resource_schemas"].items()
            if kind in translation.TERRAFORM_TYPES.values()
        }

    def _declare(self, resources: Iterable[Resource]) -> None:
        document = translation.configuration(resources, self._schemas)
        (self._folder / "main.tf.json").write_text(json.dumps(document, indent=1))

    def _run(self, *arguments: str) -> str:
        return output_of([*self._command, *arguments], self._env)


@contextmanager
def started(gke: FakeGke | None = None) -> Iterator[Tofu]:
    """Tofu with an empty state, and with fake clouds behind its providers."""
    clouds = fake_clouds(gke or FakeGke())
    with tempfile.TemporaryDirectory(prefix="gpufleet-tofu-") as name, clouds as url:
        folder = Path(name)
        (folder / "providers.tf.json").write_text(json.dumps(providers.configuration(url)))
        with providers.running(folder, url) as env:
            yield Tofu(folder, env)
