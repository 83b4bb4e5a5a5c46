"""Container image references, and the values that point the chart at them."""

from typing import NamedTuple

from gpufleet.core.patterns import regex

_HOST = r"[A-Za-z0-9](?:[A-Za-z0-9.-]*[A-Za-z0-9])?(?::\d{1,5})?"
_PART = r"[a-z0-9]+(?:[._-]+[a-z0-9]+)*"
_REGISTRY = regex(rf"{_HOST}(?:/{_PART})*")
_REFERENCE = regex(
    rf"(?:({_REGISTRY.pattern})/)?({_PART})(?::(\w[\w.-]{{0,127}}))?(?:@(sha256:[0-9a-f]{{64}}))?"
)


class Image(NamedTuple):
    """An image reference, in the three parts that the chart and its CRDs take."""

    repository: str
    image: str
    version: str
    """A tag or a digest."""

    def __str__(self) -> str:
        return f"{self.repository}/{self.image}{'@' if ':' in self.version else ':'}{self.version}"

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
