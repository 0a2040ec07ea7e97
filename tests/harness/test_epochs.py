import json
import math
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuscale.measure.events import Events
from gpuscale.measure.output import Output


def lines(*events):
    return "".join(json.dumps({"event": "epoch"} | event) + "\n" for event in events).encode()


def gaps(*chunks, pattern=None):
    """Each chunk arrives at the square of its position, so the gaps are 1, 3, 5..."""
    output = Output(pattern)
    for position, chunk in enumerate(chunks):
        output.feed(chunk.encode(), position**2)
    return [row.seconds for row in output.rows(1, 0)]


def test_an_epoch_lasts_as_long_as_its_slowest_rank_and_sums_their_samples():
    events = Events(1, warmup=1)
    ranks = [{"epoch": e, "rank": r, "seconds": 1 + r, "samples": 50, "end": 110 + e} for e in (5, 6) for r in (0, 1)]
    events.feed(lines(*ranks, {"event": "validation", "epoch": 6, "seconds": 0.5}), 0, launched_s=100)
    rows = [(r.warmup, r.start_s, r.seconds, r.samples, r.validation_s) for r in events.new_rows(final=True)]
    assert rows == [(True, 13, 2, 100, None), (False, 14, 2, 100, 0.5)]


def test_a_row_is_given_once_the_next_epoch_begins_and_again_for_a_late_rank():
    events = Events(1, 0)
    events.feed(lines({"epoch": 0, "seconds": 1}, {"epoch": 1, "seconds": 1}), 10, 0)
    assert [(row.epoch, row.start_s) for row in events.new_rows(final=False)] == [(0, 8)]
    events.feed(lines({"epoch": 0, "seconds": 3}), 11, 0)
    assert [(row.epoch, row.seconds) for row in events.new_rows(final=False)] == [(0, 3)]


@pytest.mark.parametrize(
    "line", [b"\xff", b"[]", b'{"event": "epoch", "epoch": 0, "seconds": -1}', pytest.param(b"x" * 2**21, id="long")]
)
def test_a_bad_line_is_counted_and_harms_no_other(line):
    events = Events(1, 0)
    events.feed(line + b"\n" + lines({"epoch": 0, "seconds": 2, "loss": math.nan}), 5, 0)
    (row,) = events.new_rows(final=True)
    assert (events.bad_lines, row.seconds, math.isnan(row.loss)) == (1, 2, True)


@given(st.lists(st.floats(0.001, 1e4), min_size=1, max_size=8), st.integers(1, 200))
def test_events_survive_any_chunking(seconds, size):
    text, events = lines(*({"epoch": i, "seconds": each} for i, each in enumerate(seconds))), Events(1, 0)
    for start in range(0, len(text), size):
        events.feed(text[start : start + size], 1e6, 0)
    assert [row.seconds for row in events.new_rows(final=True)] == seconds


@pytest.mark.parametrize(
    "form",
    [
        "Epoch {}/10\n",
        "epoch: {}\n",
        "EPOCH={} loss=0.3\n",
        "Train Epoch: {} [0/60000]\n",
        "Epoch [{}/10]\n",
        "{{'loss': 0.5, 'epoch': {}.0}}\n",
        "\r\x1b[1mEpoch \x1b[32m{}\x1b[0m:  3%|#",
        "[rank0] Epoch {0}\n[rank1] Epoch {0}\n",
    ],
)
def test_printed_epoch_numbers_are_found(form):
    assert gaps(*(form.format(n) for n in (9, 10, 11, 12))) == [1, 3, 5]


def test_other_numbers_called_epoch_are_ignored():
    chunks = ["Namespace(epoch=3, max_epoch=1, epochs=2)\n", "Epoch 1\n", "Epoch 2\nbest epoch: 1\n"]
    assert gaps(*chunks, "Epoch 2 done, epoch 3.5s\n", "Epoch 3\n", "saving at epoch 100\n") == [3, 12]


def test_every_tenth_epoch_gives_the_time_of_one():
    assert gaps("epoch 10\n", "epoch 20\n", "epoch 30\n") == [0.1, 0.3]


def test_numbers_held_back_by_a_pipe_are_no_epochs():
    assert gaps("starting\n", "Epoch 1\nEpoch 2\nEpoch 3\n") == []


def test_a_pattern_finds_other_words():
    assert gaps("round 1\n", "round 2\n", pattern=r"^round (\d+)") == [1]


@given(st.lists(st.binary(max_size=300), max_size=10))
def test_any_output_reaches_the_log_unchanged(chunks):
    output = Output(None)
    assert b"".join(output.feed(chunk, 0) for chunk in chunks) + output.rest() == b"".join(chunks)


def test_the_recorder_writes_events_under_the_harness_and_nothing_outside(cores):
    script = (
        "import gpuscale, sys, time\n"
        "with gpuscale.epoch(samples=8) as e: time.sleep(0.05); e.loss = 0.5\n"
        "with gpuscale.validation(): pass\n"
        "assert not {'numpy', 'pydantic', 'typer'} & set(sys.modules)"
    )
    cores.run(sys.executable, "-c", script)
    assert not list(cores.folder.iterdir())
    cores.env["GPUSCALE_EVENTS"] = "events"
    cores.run(sys.executable, "-c", script)
    epoch, validation = map(json.loads, (cores.folder / "events").read_text().splitlines())
    assert (epoch["samples"], epoch["loss"], validation["event"], validation["epoch"]) == (8, 0.5, "validation", 0)
    assert epoch["seconds"] >= 0.05
