"""Shell completion, through click's protocol and in a real bash."""

import os
import subprocess
import sysconfig

import pytest


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("pl", ["plain,place", "plain,plugins"]),
        ("run --sol", ["plain,--solver-runs"]),
        ("new e", ["plain,encoder"]),
        ("run --system bur", ["plain,burgers"]),
        ("run --system my_solver.p", ["file,my_solver.p"]),
        ("train --encoder casc", ["plain,cascade"]),
        ("check --system casc", ["file,casc"]),
        ("check --propagator low", ["plain,low-rank"]),
        ("reproduce --propagator wave", ["plain,wavenumber"]),
        ("invert model --method li", ["plain,lifted", "plain,linear"]),
        ("invert model --device c", ["plain,cpu", "plain,cuda"]),
        ("sample model --count a", ["plain,auto"]),
        ("invert mod", ["file,mod"]),
        ("invert model --prior x=1:2 --readings re", ["file,re"]),
        ("invert model --prior invalid --out re", ["dir,re"]),
        ("train --out mod", ["file,mod"]),
    ],
)
def test_last_word_is_completed(run_cli, monkeypatch, words, expected):
    monkeypatch.setenv("_SALTO_COMPLETE", "bash_complete")
    monkeypatch.setenv("COMP_WORDS", f"salto {words}")
    monkeypatch.setenv("COMP_CWORD", str(len(words.split())))
    status, output, errors = run_cli("")
    assert (status, output.splitlines(), errors) == (0, expected, "")


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_completion_script_calls_salto(run_cli, monkeypatch, shell):
    monkeypatch.setenv("_SALTO_COMPLETE", f"{shell}_source")
    status, output, _ = run_cli("")
    assert status == 0 and f"_SALTO_COMPLETE={shell}_complete" in output


def test_bash_completes_a_system_name():
    script = """
        eval "$(_SALTO_COMPLETE=bash_source salto)"
        COMP_WORDS=(salto run --system bur) COMP_CWORD=3
        _salto_completion salto
        echo "${COMPREPLY[@]}"
    """
    environment = os.environ | {"PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]}
    result = subprocess.run(["bash", "-c", script], env=environment, capture_output=True, text=True)
    assert result.stdout == "burgers\n", result.stderr
