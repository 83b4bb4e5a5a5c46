"""Container image references, and the values that point the chart at them."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpufleet.core.chart.values import ChartValues
from gpufleet.core.values import NFD, Setting

_HOST = r"[A-Za-z0-9](?:[A-Za-z0-9.-]*[A-Za-z0-9])?(?::\d{1,5})?"
_PART = r"[a-z0-9]+(?:[._-]+[a-z0-9]+)*"
_REGISTRY = re.compile(rf"{_HOST}(?:/{_PART})*")
_REFERENCE = re.compile(
    rf"(?:({_REGISTRY.pattern})/)?({_PART})(?::(\w[\w.-]{{0,127}}))?(?:@(sha256:[0-9a-f]{{64}}))?"
)
_NFD_IMAGE = "registry.k8s.io/nfd/node-feature-discovery"


class Image(NamedTuple):
    """In the three parts that the chart and its CRDs take."""

    repository: str
    image: str
    version: str
    """A tag or a digest."""

    @classmethod
    def parse(cls, reference: object) -> "Image":
        """Raises ValueError."""
        match = _REFERENCE.fullmatch(reference) if isinstance(reference, str) else None
        if match is None:
            raise ValueError(f"{reference!r} is not an image reference.")
        repository, image, tag, digest = match.groups()
        if not (tag or digest):
            raise ValueError(f"{reference!r} has neither a tag nor a digest.")
        if not _has_host(repository or ""):
            repository = f"docker.io/{repository or 'library'}"
        return cls(repository, image, digest or tag)


REFERENCE_SYNTAX = "Write it as registry.example.com:5000/path/name:tag, or with @sha256:<digest>."


def _has_host(repository: str) -> bool:
    first = repository.partition("/")[0]
    return "." in first or ":" in first or first == "localhost"


def is_registry(text: str) -> bool:
    return bool(_REGISTRY.fullmatch(text)) and _has_host(text)


class Registry(NamedTuple):
    """Where images come from. An image keeps its path, and changes its host."""

    host: str | None = None
    pull_secrets: Sequence[str] = ()

    def redirect(self, image: str) -> str:
        return f"{self.host}/{image.partition('/')[2]}" if self.host else image

    @property
    def secret_references(self) -> list[dict[str, str]]:
        return [{"name": name} for name in self.pull_secrets]

    def operator_settings(self) -> Iterator[Setting]:
        """For components that are off too, so that turning one on cannot reach outside."""
        chart, moved, logs_in = ChartValues({}), "Set by registry.", "The registry's pull secrets."
        for key in chart.keys:
            section, _, name = key.rpartition(".")
            if name == "repository" and chart.default(key):
                yield Setting(key, self.redirect(chart.default(key)), moved)
                # A driver manager runs in its component's pod, with that one's secrets.
                if "." not in section:
                    yield Setting(
                        f"{section}.imagePullSecrets", [*self.pull_secrets] or None, logs_in
                    )
        yield Setting(f"{NFD}.image.repository", self.host and self.redirect(_NFD_IMAGE), moved)
        yield Setting(f"{NFD}.imagePullSecrets", self.secret_references or None, logs_in)
