"""An overridden image is one that the operator can still drive."""

import re
from collections.abc import Iterator

from gpufleet.core.rules.base import Source, Subject, Violation, error
from gpufleet.core.versions import minor_of

_OLDEST_DRIVER_MANAGER = (0, 6, 4)
# The release in which each image took its present form.
_RESHAPED = {"devicePlugin": (0, 15, 0), "gfd": (0, 15, 0), "validator": (25, 10, 0)}


@error
def image_too_old(subject: Subject) -> Iterator[Violation]:
    """The operator needs driver manager v0.6.4 or newer. Older tags of three other images are a
    warning: GFD moved into the device plugin's image in v0.15, and the validator into the
    operator's in v25.10.

    Fix: Remove the override. To pull from a mirror, set `registry`.
    """
    if (minor_of(subject.chart_version or "") or (25, 10)) < (25, 10):
        return
    for section, oldest in {"driver.manager": _OLDEST_DRIVER_MANAGER, **_RESHAPED}.items():
        tag = subject.values.get(key := f"{section}.version")
        match = re.match(r"v?(\d+)\.(\d+)\.(\d+)", str(tag))
        if match and tuple(map(int, match.groups())) < oldest:
            yield Violation(
                key,
                f"{tag} is from before v{'.'.join(map(str, oldest))}, too old for this operator.",
                "Remove the override, or name a current image. For a mirror, set registry.",
                certain=section not in _RESHAPED and subject.source is not Source.CLUSTER,
            )
