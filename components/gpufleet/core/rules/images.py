"""An overridden image is one that the operator can still drive."""

from collections.abc import Iterator

from gpufleet.core.rules.base import Violation, error
from gpufleet.core.rules.subject import Source, Subject
from gpufleet.core.versions import is_before, tagged_version

_OLDEST_DRIVER_MANAGER = "0.6.4"
# The release in which each image took its present form.
_RESHAPED = {"devicePlugin": "0.15.0", "gfd": "0.15.0", "validator": "25.10.0"}


@error("image-too-old")
def image_too_old(subject: Subject) -> Iterator[Violation]:
    """The operator needs driver manager v0.6.4 or newer. An old tag of the plugin, GFD or the
    validator draws a warning: GFD moved into the device plugin's image in v0.15, and the validator
    into the operator's in v25.10.

    Fix: Remove the override. To pull from a mirror, set `registry`.
    """
    if is_before(subject.values.version, _RESHAPED["validator"]):
        return
    for section, oldest in {"driver.manager": _OLDEST_DRIVER_MANAGER, **_RESHAPED}.items():
        tag = subject.values.get(key := f"{section}.version")
        # A tag of your own, such as `build-0.1`, need not be a version.
        if tagged_version(str(tag).partition("-")[0]) and is_before(tag, oldest):
            yield Violation(
                key,
                f"{tag} is from before v{oldest}, too old for this operator.",
                "Remove the override, or name a current image. For a mirror, set registry.",
                certain=section not in _RESHAPED and subject.source is not Source.CLUSTER,
            )
