"""Device selection, memory limits and per-device copies of constants."""

import re

import psutil
import torch
from torch import Tensor

from salto.errors import SaltoError, build_option_error, format_option


class DeviceTensorCache:
    """A CPU tensor that is copied once to each device and dtype, since a transfer in a loop would stall a GPU."""

    def __init__(self, values: Tensor) -> None:
        self._values = values
        self._copies: dict[tuple[torch.device, torch.dtype | None], Tensor] = {}

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_copies": {}}  # the receiving process may not have these devices

    def get(self, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
        if (device, dtype) not in self._copies:
            with torch.inference_mode(False):  # autograd cannot save a tensor that was created in inference mode
                self._copies[device, dtype] = self._values.to(device, dtype)
        return self._copies[device, dtype]

    def get_like(self, tensor: Tensor) -> Tensor:
        return self.get(tensor.device, tensor.dtype)


def choose_device(name: str | torch.device) -> torch.device:
    """Validate a device name. `auto` selects a GPU if one is available."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if not re.fullmatch(r"(cpu|cuda)(:(0|[1-9][0-9]?))?", str(name)):
        raise build_option_error("device", str(name), "the device must be auto, cpu, cuda or cuda:INDEX.")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        hint = f"Use {format_option('device', 'cpu')}, or install a CUDA build of torch."
        raise build_option_error("device", str(name), f"torch finds no such GPU. {hint}")
    return device


def require_memory(byte_count: float, device: torch.device, subject: str, hint: str) -> None:
    """Raise `SaltoError` if `byte_count` exceeds 90% of the device's memory."""
    total = torch.cuda.mem_get_info(device)[1] if device.type == "cuda" else psutil.virtual_memory().total
    if byte_count > 0.9 * total:
        raise SaltoError(f"{subject} needs about {byte_count / 1e9:,.0f} GB of {total / 1e9:.0f} GB memory. {hint}")
