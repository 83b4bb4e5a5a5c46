"""Polls during `up`, showing progress."""

import time
from collections.abc import Callable

from gpufleet.core.findings import ServiceError
from gpufleet.core.text import printable

_POLL_SECONDS = 2
_REMINDER_SECONDS = 60


def wait(what: str, minutes: float, pending: Callable[[], str | None]) -> str | None:
    """Calls `pending` until it returns None. If time runs out first, returns what it last said."""
    shown = None
    started = shown_at = time.monotonic()
    while True:
        try:
            progress = pending()
        except ServiceError as reason:
            if not reason.is_transient:
                raise
            progress = str(reason)
        now = time.monotonic()
        if progress is None or now - started > minutes * 60:
            return progress
        if progress != shown or now - shown_at > _REMINDER_SECONDS:
            waited = f"{(now - started) / 60:.0f} min"
            print(printable(f"Waiting for {what}, {waited}: {progress}"), flush=True)
            shown, shown_at = progress, now
        time.sleep(_POLL_SECONDS)
