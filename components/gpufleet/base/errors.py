"""Errors that Pulumi prints without a traceback."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

import pulumi

from gpufleet.core.findings import Problems, Refused, ServiceError, invalid


class RefusedInProgram(Refused, pulumi.RunError):
    pass


# A program builds a bare Pool outside any component, where nothing could convert its refusal.
Problems.raises = RefusedInProgram


@contextmanager
def without_traceback() -> Iterator[None]:
    try:
        yield
    except Refused as refusal:
        raise RefusedInProgram(refusal.subject, refusal.findings) from None


@contextmanager
def briefly_reported() -> Iterator[None]:
    """For a dynamic provider, whose host prints whatever is raised with its whole traceback."""
    try:
        yield
    except (Refused, ServiceError):
        sys.tracebacklimit = 0
        raise


def refusal(subject: str, key: str, message: str, fix: str) -> RefusedInProgram:
    return RefusedInProgram(subject, [invalid(key, message, fix)])


def require_extra(module: str, extra: str, component: str) -> None:
    if find_spec(module) is None:
        raise pulumi.RunError(
            f"{component} needs {module}, which is not installed. "
            f"Install gpufleet with the {extra!r} extra: gpufleet[{extra}]."
        )
