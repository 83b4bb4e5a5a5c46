"""What the dynamic providers share."""

from collections.abc import Iterable
from typing import Any

import pulumi
from pulumi import dynamic

Props = dict[str, Any]


def changed(olds: Props, news: Props, keys: Iterable[str]) -> list[str]:
    """Pulumi's own diff would also count the pickled provider, which an upgrade changes."""
    return [key for key in keys if olds.get(key) != news.get(key)]


def is_known(value: Any) -> bool:
    """False in a preview, for what another resource has yet to produce."""
    return not pulumi.output.contains_unknowns(value) and value != pulumi.runtime.rpc.UNKNOWN


def failures(news: Props, key: str, reasons: Iterable[str]) -> dynamic.CheckResult:
    return dynamic.CheckResult(news, [dynamic.CheckFailure(key, reason) for reason in reasons])
