"""Image Factory schematics, and their IDs."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass

from gpufleet.core import yaml_text

_PLAIN = re.compile(r"-?[A-Za-z_][A-Za-z0-9_.,=:/@+-]*(?<!:)")


def is_plain(entry: str) -> bool:
    """Whether the factory writes it without quotes, as the ID's computation assumes."""
    keywords = (yaml_text.NULL, yaml_text.BOOL, yaml_text.OLD_BOOL)
    return bool(_PLAIN.fullmatch(entry)) and not any(word.match(entry) for word in keywords)


@dataclass(frozen=True)
class Schematic:
    kernel_args: tuple[str, ...] = ()
    extensions: tuple[str, ...] = ()

    @property
    def yaml(self) -> str:
        """Byte for byte as the factory writes it."""
        body = "".join(f"\n    {line}" for line in self._lines())
        return f"customization:{body or ' {}'}\n"

    @property
    def id(self) -> str:
        return hashlib.sha256(self.yaml.encode()).hexdigest()

    def _lines(self) -> Iterator[str]:
        if self.kernel_args:
            yield "extraKernelArgs:"
            yield from (f"    - {arg}" for arg in self.kernel_args)
        if self.extensions:
            yield "systemExtensions:"
            yield "    officialExtensions:"
            yield from (f"        - {extension}" for extension in self.extensions)
