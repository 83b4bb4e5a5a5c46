"""Hides the program's secrets in every message that the plugin logs, including the SDK's own."""

from typing import Any

from gpufleet.core.secret_texts import Secrets


class RedactingEngine:
    """Wraps the SDK's gRPC client for the engine. It redacts `Log` calls and passes on the rest."""

    def __init__(self, engine: Any, secrets: Secrets) -> None:
        self._engine, self._secrets = engine, secrets

    def __getattr__(self, name: str) -> Any:
        return self._log if name == "Log" else getattr(self._engine, name)

    def _log(self, request: Any) -> Any:
        request.message = self._secrets.hidden_in(request.message)
        return self._engine.Log(request)
