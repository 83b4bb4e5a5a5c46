"""Reads version numbers, which `packaging` then compares."""

from packaging.version import Version

from gpufleet.core.patterns import regex

_NUMBERS = regex(r"\d{1,6}(\.\d{1,6}){1,2}")
_PRERELEASE_NAMES = {"a": "alpha", "b": "beta", "rc": "rc"}


def version_in(text: object) -> Version | None:
    """The first version in a longer text, such as 1.33.5 in `v1.33.5-eks-113cf36`."""
    match = _NUMBERS.search(str(text))
    return Version(match[0]) if match else None


def minor_of(text: object) -> tuple[int, int] | None:
    version = version_in(text)
    return (version.major, version.minor) if version else None


def line_of(text: object) -> str:
    """The first two numbers, such as `1.13`. Empty if the text holds no version."""
    return ".".join(map(str, minor_of(text) or ()))


def is_before(text: object, oldest: str | None) -> bool:
    """False if there is no oldest version, or the text holds no version to compare."""
    version = version_in(text)
    return bool(version and oldest and version < Version(oldest))


def _parsed(text: str) -> Version | None:
    try:
        return Version(text)
    except ValueError:  # InvalidVersion, or a number too long for int().
        return None


def is_version(text: str) -> bool:
    """Whether the whole text is a version, with any suffix after a hyphen."""
    return _parsed(text.partition("-")[0]) is not None


def tagged_version(text: str) -> Version | None:
    """None unless the text is spelled as a release's tag is: `v1.13.7` or `1.13.0-rc.1`."""
    if (version := _parsed(text)) is None:
        return None
    tag = f"{version.major}.{version.minor}.{version.micro}"
    if version.pre:
        tag += f"-{_PRERELEASE_NAMES[version.pre[0]]}.{version.pre[1]}"
    return version if text.removeprefix("v") == tag else None


def is_same_release(one: str, other: str) -> bool:
    """As in Helm, neither a leading `v` nor anything after a `+` counts."""
    return len({text.removeprefix("v").partition("+")[0] for text in (one, other)}) == 1
