import pytest
import torch

from salto import SaltoError
from salto.errors import use_command_line_syntax
from salto.runtime.atomic import write_atomically
from salto.runtime.devices import DeviceTensorCache, choose_device
from salto.runtime.progress import enable_progress, print_note, track
from salto.runtime.seeding import create_generator, create_sobol_engine


def test_a_failed_write_names_the_path_and_keeps_the_previous_file(tmp_path):
    (path := tmp_path / "result").write_text("previous")
    with pytest.raises(SaltoError, match=r"result: No space\. Hint"), write_atomically(path, "Hint") as temporary:
        temporary.write_text("partial")
        raise OSError(28, "No space")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["previous"]


def test_a_tensor_cached_in_inference_mode_is_reused_by_autograd():
    cache, inputs = DeviceTensorCache(torch.tensor([2.0], dtype=torch.float64)), torch.ones(1, requires_grad=True)
    with torch.inference_mode():
        cached = cache.get_like(inputs)
    assert cache.get(inputs.device, torch.float32) is cached
    assert torch.autograd.grad(inputs * cached, inputs)[0] == 2


def test_a_device_error_uses_the_callers_syntax():
    with pytest.raises(SaltoError, match="device='cuda:99'") as raised:
        choose_device("cuda:99")
    assert raised.value.parameter == "device"
    with use_command_line_syntax(), pytest.raises(SaltoError, match=r"--device cuda:99.*--device cpu"):
        choose_device("cuda:99")


def test_nested_progress_is_not_shown(capsys):
    with enable_progress(False), enable_progress(True):
        print_note("disabled")
    for _ in track([1, 2], "outer"):
        print_note("inner")
    print_note("[bold]after")
    assert capsys.readouterr().err == "outer\n[bold]after\n"


@pytest.mark.parametrize("seed", [-1, 10**30])
def test_any_integer_is_a_reproducible_seed(seed):
    first, repeated, other = (
        torch.cat([torch.rand(2, generator=create_generator(value)), create_sobol_engine(2, value).draw()[0]])
        for value in (seed, seed, seed + 1)
    )
    assert torch.equal(first, repeated) and (first != other).all()
