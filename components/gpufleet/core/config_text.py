"""Pulumi encrypts only text, so a secret of any other type is kept in config as marked JSON."""

import json
from contextlib import suppress
from typing import Any

_MARK = "gpufleet-json:"


def as_config_text(value: Any) -> str:
    """What to give `pulumi config set --secret`, which drops a carriage return at the end."""
    is_plain = isinstance(value, str) and not (value.startswith(_MARK) or value.endswith("\r"))
    return value if is_plain else _MARK + json.dumps(value)


def from_config_text(value: Any) -> Any:
    if isinstance(value, str) and value.startswith(_MARK):
        with suppress(ValueError):
            return json.loads(value.removeprefix(_MARK))
    return value
