"""An operating system as people write it, turned into the ID and VERSION_ID of os-release."""

import re

from gpufleet.core.text import nearest

# By ID. A longer name comes before one that it starts with.
_NAMES = {
    "ubuntu": "ubuntu",
    "amzn": "amzn|amazon ?linux|al",
    "bottlerocket": "bottlerocket( os)?",
    "cos": "cos|container.optimi[sz]ed os",
    "talos": "talos( linux)?",
    "rhcos": "rhcos|red ?hat (enterprise linux )?coreos",
    "rhel": "rhel|red ?hat( enterprise linux)?",
    "rocky": "rocky( linux)?",
    "centos": "centos( linux| stream)?",
    "sles": "sles|suse linux enterprise( server)?",
    "debian": "debian( gnu/linux)?",
    "flatcar": "flatcar( container linux)?",
}
KNOWN = tuple(_NAMES)


def os_named(text: str) -> str | None:
    """Another distribution passes as its ID and version, unless it looks like a misspelling."""
    text = " ".join(text.lower().split())
    for name, pattern in _NAMES.items():
        if match := re.match(rf"({pattern})(?![a-uw-z])", text):
            version = re.search(r"v?\d+(\.\d+)?", text[match.end() :])
            return f"{name} {version[0]}" if version else name
    other = re.fullmatch(r"([a-z][a-z0-9_.-]*) v?\d[\w.]*", text)
    return text if other and not nearest(other[1], KNOWN, cutoff=0.8) else None
