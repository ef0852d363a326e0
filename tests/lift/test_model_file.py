import json

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import save_file
from salto_reaction_diffusion.system import ReactionDiffusion

import salto
from salto import SaltoError
from salto.lift import model_file

SOURCES = [[1.0, 2.0, 1.5], [2.0, 2.5, 0.7]]


def save_with_description(model, path, kind, **changes):
    """Save a model with part of its description changed."""
    description = json.loads(json.dumps(model.description))
    description[kind] |= changes
    salto.Model(**vars(model) | {"description": description}).save(path)
    return path


def test_a_loaded_model_predicts_the_same(small_model, small_model_file, sensor_table):
    loaded = salto.load(small_model_file, device="cpu")
    assert loaded.predict(sensor_table, SOURCES).equals(small_model.predict(sensor_table, SOURCES))
    assert loaded.description == json.loads(json.dumps(small_model.description))
    assert loaded.description["system"]["settings"]["time_step"] == small_model.system.time_step


@pytest.mark.parametrize(
    "corrupt_bytes",
    [
        lambda data: data[:-9],
        lambda data: data[:40],
        lambda data: b"",
        lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:],
    ],
)
def test_a_damaged_file_is_rejected(small_model_file, tmp_path, corrupt_bytes):
    (tmp_path / "model").write_bytes(corrupt_bytes(small_model_file.read_bytes()))
    with pytest.raises(SaltoError, match="truncated, damaged or not a SALTO model"):
        salto.load(tmp_path / "model")


def test_a_newer_format_is_rejected(small_model_file, tmp_path):
    with safe_open(small_model_file, "pt") as file:
        header = file.metadata() | {"format": str(model_file.FORMAT_VERSION + 1)}
    save_file({"anything": torch.zeros(1)}, tmp_path / "model", header)
    with pytest.raises(SaltoError, match="Upgrade salto-pde"):
        salto.load(tmp_path / "model")


def test_a_missing_plugin_is_named(small_model, tmp_path):
    with pytest.raises(SaltoError, match=r"needs the encoder 'gone' from salto-gone 1\.0"):
        salto.load(
            save_with_description(
                small_model, tmp_path / "model", "encoder", name="gone", distribution="salto-gone 1.0"
            )
        )


@pytest.mark.parametrize("distribution", [None, "salto-pde 0.1"])
def test_loading_never_imports_what_the_file_names(small_model, tmp_path, distribution):
    (tmp_path / "untrusted.py").write_text(f"open({str(tmp_path / 'imported')!r}, 'w')")
    path = save_with_description(
        small_model, tmp_path / "model", "system", name=f"{tmp_path}/untrusted.py:System", distribution=distribution
    )
    with pytest.raises(SaltoError, match=r"unregistered system|needs the system"):
        salto.load(path)
    assert not (tmp_path / "imported").exists()


@pytest.mark.parametrize(
    ("change", "message"), [({"diffusivity": 0.1002}, "outputs have changed"), ({"max_intensity": 5}, "source bounds")]
)
def test_a_changed_solver_is_rejected(small_model_file, change, message):
    salto.load(small_model_file, system=ReactionDiffusion(n=20, width=0.7))
    with pytest.raises(SaltoError, match=message):
        salto.load(small_model_file, system=ReactionDiffusion(n=20, width=0.7, **change))


def test_an_interrupted_save_leaves_the_previous_file(small_model, tmp_path, monkeypatch):
    path = tmp_path / "model"
    path.write_text("previous")

    def raise_interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr("os.fsync", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        small_model.save(path)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("model", "previous")]
