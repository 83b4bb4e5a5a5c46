"""Says when urllib3 repeats a read of the API server."""

from urllib3 import BaseHTTPResponse, Retry
from urllib3.exceptions import InvalidHeader


class _Retry(Retry):
    RETRY_AFTER_STATUS_CODES = frozenset(range(500, 600))

    def get_retry_after(self, response: BaseHTTPResponse) -> float | None:
        try:
            return super().get_retry_after(response)
        except (InvalidHeader, ValueError):
            return None  # A malformed header counts as a missing one.


WHILE_BUSY = _Retry(
    total=6,
    status_forcelist=[429],
    retry_after_max=3,
    backoff_factor=0.5,
    backoff_max=3,
    raise_on_status=False,
    connect=False,
    read=False,
    other=0,
    redirect=False,
)
"""Repeats a request that gets a 429, or a 5xx with Retry-After. It waits 18 seconds at most."""
