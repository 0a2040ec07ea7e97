"""What is written to a results folder is read back."""

import shutil
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuscale.measure.records import EpochRow
from gpuscale.results import writer
from gpuscale.results.reader import read_rows
from support import ROOT, planned

FIXTURE = ROOT / "tests/fixtures/results-format-1"
AMOUNTS = st.floats(1e-9, 1e12)
NAMES = st.text(st.characters(categories=["L", "N"], include_characters=',";'), min_size=1)
ROWS = st.builds(
    EpochRow, st.integers(1, 10**6), st.integers(0), st.booleans(), AMOUNTS, AMOUNTS, st.none() | AMOUNTS, node=NAMES
)


@given(rows=st.lists(ROWS, max_size=5))
def test_rows_come_back_to_seven_digits(tmp_path_factory, rows):
    writer.create(folder := tmp_path_factory.mktemp("results"), planned())
    writer.Writer(folder).add(rows)
    expected = [
        [pytest.approx(cell, rel=1e-6, nan_ok=True) if isinstance(cell, float) else cell for cell in row]
        for row in rows
    ]
    assert list(map(list, read_rows(folder, EpochRow))) == expected


def test_a_folder_of_format_1_is_reported_on_a_system_that_cannot_measure(cores):
    """The fixture is the stand-in trainer on two fake GPUs, with a serial fraction of a fifth. Never rewrite it."""
    shutil.copytree(FIXTURE, cores.out)
    windows = "import os, sys; del os.sched_getaffinity; sys.modules.update(fcntl=None, termios=None, tty=None)"
    elsewhere = [sys.executable, "-c", f"{windows}; from gpuscale.cli import main; main()"]
    cores.run(*elsewhere, "report", "out")
    assert cores.column("summary", "speedup") == pytest.approx([1, 1 / 0.6])
    assert cores.column("summary", "energy_j") == pytest.approx([200 * 0.6, 400 * 0.36], rel=0.02)
    assert "0 of 2 points worse" in cores.run(*elsewhere, "compare", "out", "out")
    assert "1.67×" in cores.run(*elsewhere, "import", "out/summary.csv", "--out", "again")
    assert "needs Linux" in cores.run(*elsewhere, "devices")
    for words in (["strong", "--", "true"], ["resume", "out"], ["check"]):
        assert "needs Linux" in cores.run(*elsewhere, *words, code=2)
