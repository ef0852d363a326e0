"""A client for version 1.0 of the UM-Bridge protocol. Unlike the reference client, it has a timeout."""

from typing import Any
from urllib.parse import urlsplit

import requests

from salto import SaltoError

_PROTOCOL_VERSION = 1.0


class Client:
    """A connection to one model on one server. `supported_operations` maps each operation's name to a flag."""

    def __init__(self, url: str, model: str, timeout: float) -> None:
        if not url.startswith(("http://", "https://")):
            raise SaltoError("The URL of a UM-Bridge server must start with http:// or https://.")
        if not timeout > 0:
            raise SaltoError(f"The setting timeout must be a positive number of seconds, not {timeout}.")
        self._url, self._timeout, self._session = url.rstrip("/"), timeout, requests.Session()
        self.server_label = f"The UM-Bridge server at {urlsplit(url).netloc.rpartition('@')[2]}"
        if (version := self._send_request("Info", "protocolVersion")) != _PROTOCOL_VERSION:
            raise SaltoError(
                f"{self.server_label} uses protocol version {version!r}. Use a server of version {_PROTOCOL_VERSION}."
            )
        models = self._send_request("Info", "models")
        if model not in models and (model or len(models) != 1):
            raise SaltoError(
                f"{self.server_label} has the models {', '.join(models)}. Choose one with the setting model."
            )
        self.model = model or models[0]
        self.supported_operations: dict[str, bool] = self.call_model("ModelInfo", "support")

    def call_model(self, operation: str, key: str, **arguments: Any) -> Any:
        """Call `operation` on the model with `arguments`, and return the entry `key` of the response."""
        return self._send_request(operation, key, {"name": self.model, **arguments})

    def _send_request(self, operation: str, key: str, body: dict[str, Any] | None = None) -> Any:
        method, url = "POST" if body else "GET", f"{self._url}/{operation}"
        try:
            response = self._session.request(method, url, json=body, timeout=self._timeout, allow_redirects=False)
        except requests.Timeout:
            raise SaltoError(
                f"{self.server_label} did not respond within {self._timeout:g} s. Increase the setting timeout."
            ) from None
        except requests.RequestException as error:
            raise SaltoError(
                f"{self.server_label} has stopped or can't be reached ({type(error).__name__}). "
                "Start it and try again: finished simulations are cached."
            ) from None
        try:
            return response.json()[key]
        except (ValueError, KeyError, TypeError):
            raise SaltoError(
                f"{self.server_label} responded to {operation} with status {response.status_code}: "
                f"{response.text[:200]!r}. See the server's log."
            ) from None
