"""Keeps the program's secrets out of what the plugin prints, wherever a message came from."""

from typing import Any

from gpufleet.core.values import SECRET

_SHORTEST = 4
"""A shorter secret would be found in most messages."""


class Secrets:
    def __init__(self) -> None:
        self._texts: set[str] = set()

    def remember(self, value: object) -> None:
        if isinstance(value, str) and len(value) >= _SHORTEST:
            self._texts.add(value)

    def hidden_in(self, message: str) -> str:
        for text in sorted(self._texts, key=len, reverse=True):
            message = message.replace(text, SECRET)
        return message


class RedactingEngine:
    """Stands in front of the engine's stub, through which the SDK logs."""

    def __init__(self, engine: Any, secrets: Secrets) -> None:
        self._engine, self._secrets = engine, secrets

    def __getattr__(self, name: str) -> Any:
        return self._log if name == "Log" else getattr(self._engine, name)

    def _log(self, request: Any) -> Any:
        request.message = self._secrets.hidden_in(request.message)
        return self._engine.Log(request)
