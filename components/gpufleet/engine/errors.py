"""Errors that Pulumi prints without a traceback."""

import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import wraps
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import pulumi

from gpufleet.core.findings import Refused, ServiceError, how_to_explain, invalid

Constructor = TypeVar("Constructor", bound=Callable[..., None])


class RefusedInProgram(Refused, pulumi.RunError):
    def __str__(self) -> str:
        return f"{super().__str__()}\n{how_to_explain(self.findings)}"


class FailedInProgram(RefusedInProgram):
    """An update that had begun, and could not be finished."""

    verdict = "did not finish"


class MissingExtra(pulumi.RunError):
    """A component needs a package that is not installed."""


@contextmanager
def without_traceback(**about: Any) -> Iterator[None]:
    """Raises a refusal again in the form that Pulumi prints briefly.

    :param about: The `pool` or `release` to put in every finding.
    """
    try:
        yield
    except Refused as refused:
        findings = (replace(finding, **about) for finding in refused.findings)
        raise RefusedInProgram(refused.subject, findings) from None


def refusals_name_the(field: str, suffix: str = "") -> Callable[[Constructor], Constructor]:
    """Like `without_traceback`, for a constructor whose `name` is that of a pool or a release."""

    def decorate(init: Constructor) -> Constructor:
        @wraps(init)
        def construct(self: object, name: str, *args: Any, **kwargs: Any) -> None:
            with without_traceback(**{field: f"{name}{suffix}"}):
                init(self, name, *args, **kwargs)

        return cast(Constructor, construct)

    return decorate


def _brief_or_whole(*args: Any) -> str:
    error = sys.exception()
    return str(error) if isinstance(error, Refused | ServiceError) else traceback.format_exc(*args)


def report_errors_briefly() -> None:
    """Has the host of dynamic providers print our own errors without a traceback.

    It offers no hook for that, so its `traceback` module is replaced. Other errors print as before.
    """
    host = vars(sys.modules["__main__"])
    if host.get("__package__") == "pulumi.dynamic":
        host["traceback"] = SimpleNamespace(**vars(traceback) | {"format_exc": _brief_or_whole})


def refusal(subject: str, key: str, message: str, fix: str) -> RefusedInProgram:
    return RefusedInProgram(subject, [invalid(key, message, fix)])


def require_extra(module: str, extra: str, component: str) -> None:
    if find_spec(module) is None:
        raise MissingExtra(
            f"{component} needs {module}, which is not installed. "
            f"Install gpufleet with the {extra!r} extra: gpufleet[{extra}]."
        )
