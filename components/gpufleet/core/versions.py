"""Reads version numbers."""

import re


def minor_of(version: object) -> tuple[int, int] | None:
    """The first two numbers of a version, whatever surrounds them."""
    match = re.search(r"(\d{1,6})\.(\d{1,6})", str(version))
    return (int(match[1]), int(match[2])) if match else None
