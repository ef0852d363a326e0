"""The options and sample sizes of an experiment. Their field names enter the keys of saved models and parts."""

import json
import re
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

from salto.lift.cache import compute_digest
from salto.lift.components import select_settings


@dataclass(frozen=True)
class Workload:
    """Counts of test cases, of draws, of trajectories (None for the default model's), and of gradient steps."""

    cases: int = 100
    gradient_cases: int = 24
    pairs: int = 20
    draws: int = 300
    trajectories: int | None = None
    few_trajectories: int = 50
    channels: tuple[int, ...] = (1, 2, 4)
    encoder_iterations: int = 360
    mlp_iterations: int = 8000
    surrogate_iterations: int = 10_000


QUICK_WORKLOAD = Workload(6, 2, 2, 100, 32, 16, (1,), 3, 20, 10)


@dataclass(frozen=True)
class ExperimentConfig:
    """The experiment on one system. `training` holds keywords of `salto.train`, and `settings` its settings."""

    system: str
    settings: dict[str, Any] = field(default_factory=dict)
    training: dict[str, Any] = field(default_factory=dict)
    seed: int = 0
    device: str = "auto"
    workload: Workload = field(default_factory=Workload)

    @property
    def slug(self) -> str:
        """The system's name, with only the characters that are safe in a file name."""
        return re.sub(r"[^\w-]+", "-", self.system.rpartition(":")[2]).strip("-") or "system"

    @property
    def published_name(self) -> str:
        """The key of this system's published values. It is empty if any system setting is changed."""
        return "" if select_settings("system", self.settings) else self.system

    def compute_key(self, *extra: Any) -> str:
        """A digest of `extra` and of everything except the workload that affects a trained model."""
        path = Path(self.system.rpartition(":")[0])
        code = path.read_bytes().hex() if path.is_file() else ""
        options = {name: value for name, value in asdict(self).items() if name != "workload"}
        return compute_digest(json.dumps([version("salto-pde"), options, extra], sort_keys=True), code)[:16]
