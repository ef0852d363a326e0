"""A disk cache of simulations, with which an interrupted training resumes and another encoder reuses the runs."""

import hashlib
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from salto.runtime.atomic import write_atomically

_SUFFIX = ".simulation"
_CAPACITY_BYTES = 4e9
_CHECKSUM_SIZE = 32  # an entry starts with the SHA-256 of the rest


def compute_digest(*parts: Tensor | str) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part.encode() if isinstance(part, str) else part.cpu().contiguous().numpy().data)
    return digest.hexdigest()


class SimulationCache:
    """Tensors by key, for the solver with this description and fingerprint."""

    def __init__(self, description: Mapping[str, Any], fingerprint: Tensor) -> None:
        self._namespace = compute_digest(repr(description), fingerprint)
        self._directory = Path(os.environ.get("SALTO_CACHE") or platformdirs.user_cache_path("salto"))

    def has_entry(self, *key: Tensor | str) -> bool:
        return self._get_path(*key).exists()

    def load_entry(self, *key: Tensor | str) -> Tensor | None:
        """Return the CPU tensor under `key`, or None if the entry is missing or corrupt."""
        path = self._get_path(*key)
        with suppress(OSError, SafetensorError):
            content = path.read_bytes()
            if hashlib.sha256(content[_CHECKSUM_SIZE:]).digest() == content[:_CHECKSUM_SIZE]:
                os.utime(path)
                return load(content[_CHECKSUM_SIZE:])["values"]
        return None

    def store_entry(self, values: Tensor, *key: Tensor | str) -> None:
        content, hint = (
            save({"values": values.cpu().contiguous()}),
            "Set SALTO_CACHE to a writable directory with free space.",
        )
        with write_atomically(self._get_path(*key), hint=hint) as temporary:
            temporary.write_bytes(hashlib.sha256(content).digest() + content)

    def get_or_compute(self, compute: Callable[[], Tensor], *key: Tensor | str) -> Tensor:
        """Return the tensor under `key`, after computing and storing it if the entry is missing or corrupt."""
        if (values := self.load_entry(*key)) is None:
            self.store_entry(values := compute(), *key)
        return values

    def evict_entries(self) -> None:
        """Delete the least recently used entries that exceed the capacity."""
        remaining_bytes = _CAPACITY_BYTES
        with suppress(FileNotFoundError):  # another process is also evicting
            for path in sorted(self._directory.glob(f"*{_SUFFIX}"), key=os.path.getmtime, reverse=True):
                remaining_bytes -= path.stat().st_size
                if remaining_bytes < 0:
                    path.unlink()

    def _get_path(self, *key: Tensor | str) -> Path:
        return self._directory / (compute_digest(self._namespace, *key) + _SUFFIX)
