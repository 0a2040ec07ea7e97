"""Each example, by the command in its docstring."""

import ast
import shlex
from importlib.util import find_spec

import pytest

from support import ROOT, needs_two_cores


def run_example(machine, name, *options):
    text = ast.get_docstring(ast.parse((ROOT / "docs/examples" / name).read_text()))
    words = shlex.split(text[text.index("gpuscale ", text.index("\n")) :].replace("\\\n", ""))
    words = [word for word in words if word != "--explain"]
    machine.run(*words[:2], "--out", machine.out, "--repeats=1", "--epochs=2", *options, *words[2:], cwd=ROOT)
    return {(row["devices"], row["timing"], row["devices_used"]) for row in machine.rows("runs")}


def test_an_unmodified_keras_script(cores):
    assert run_example(cores, "keras_fit.py", "--counts=1") == {("1", "output", "")}
    assert len(cores.rows("epochs")) == 5


@needs_two_cores
@pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch")
def test_the_ranks_of_torchrun_count_as_one_run(cores):
    assert run_example(cores, "torch_ddp.py", "--counts=1,2") == {("1", "events", "1"), ("2", "events", "2")}
    assert cores.column("epochs", "samples") == [8192] * 6


@needs_two_cores
def test_jax_with_settings_from_variables(cores):
    runs = run_example(cores, "jax_sharded.py", "--counts=1,2", "--fractions=1")
    assert runs == {("1", "events", "1"), ("2", "events", "2")}
    assert set(cores.column("epochs", "samples")) == {8192, 16384}
