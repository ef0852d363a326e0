import pytest

from salto.errors import use_command_line_syntax


@pytest.fixture(autouse=True)
def _spell_options_as_flags():
    with use_command_line_syntax():
        yield


@pytest.fixture
def write_file(tmp_path, monkeypatch):
    """Return a function that writes text or bytes to a file in the working directory and returns its name."""
    monkeypatch.chdir(tmp_path)

    def write_file(content, name="log.csv"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    return write_file
