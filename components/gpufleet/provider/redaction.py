"""Keeps the program's secrets out of what the plugin prints, wherever a message came from."""

from typing import Any

from gpufleet.core.secret_texts import Secrets


class RedactingEngine:
    """Stands in front of the engine's stub, through which the SDK logs."""

    def __init__(self, engine: Any, secrets: Secrets) -> None:
        self._engine, self._secrets = engine, secrets

    def __getattr__(self, name: str) -> Any:
        return self._log if name == "Log" else getattr(self._engine, name)

    def _log(self, request: Any) -> Any:
        request.message = self._secrets.hidden_in(request.message)
        return self._engine.Log(request)
