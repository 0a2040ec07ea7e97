import pytest

from gpuscale.errors import InputError
from gpuscale.results.table import read_table
from support import DATA, needs_data

CLEAN = "workload,devices,fraction,epoch_s\na,1,0.25,1200.5\na,2,0.5,1300\n"


def read(tmp_path, text, scaling="weak"):
    (tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    study, rows = read_table(tmp_path / "t.csv", scaling, "gpu")
    return [
        (study.job(r.point).name, study.points[r.point].devices, study.points[r.point].fraction, r.epoch_s)
        for r in rows
    ]


def imported(machine, text, *options, name="out", code=0):
    (machine.folder / f"{name}.csv").write_text(text)
    return machine.run("gpuscale", "import", f"{name}.csv", "--out", name, *options, code=code)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200").replace("1300", "1.300"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , ").replace("\n", "\n,,,\n\n"),
        CLEAN.replace("devices", "GPUs").replace("epoch_s", "Epoch (s)"),
        CLEAN.replace("0.25", "25%").replace("1200.5", '"1,200.5"').replace("1300", '"1,300"'),
        CLEAN.replace("a,2", "A,2"),
        "Our timings, May\n\n" + CLEAN,
    ],
)
def test_a_table_as_spreadsheets_save_it_gives_the_clean_result(tmp_path, text):
    assert read(tmp_path, text) == [("a", 1, 0.25, 1200.5), ("a", 2, 0.5, 1300)]


def test_any_white_space_in_a_name_is_one_space(tmp_path):
    text = CLEAN.replace("a,1", "my\xa0net,1").replace("a,2", '"my \n net",2')
    assert read(tmp_path, text) == [("my net", 1, 0.25, 1200.5), ("my net", 2, 0.5, 1300)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("devices;epoch_s\n1;1.200\n2;700\n", "line 2: epoch_s 1.200 may be thousands or decimals"),
        ("devices,epoch_s\n1,12,5\n", "line 2: more cells than columns"),
        ('devices,epoch_s,note\n1,9,\n2,5,"warm\n4,3,', 'line 3: a " is never closed'),
        ("devices,epoch_s\n1,fast\n", "line 2: epoch_s is 'fast'"),
        ("devices,epoch_s\n1,0\n", "not a positive number"),
        ("devices,epoch_s\n1.5,2\n", "not a whole number"),
        ("devices,epoch_s\n1,\n", "neither"),
        ("devices,gpus,epoch_s\n1,1,1\n", "two columns"),
        ("devices,epoch_s,fraction\n1,1,25\n", "25%"),
        ("devices,epoch_s,fraction\n2,1,0.5\n2,2,1\n", "sweep column"),
        ("devices,epoch_s,samples_per_s\n1,1,\n2,,5\n", "only one has"),
        ("devices,epoch_s,fraction\n1,1,1\n2,1,1\n", "in proportion to the devices"),
        ("devices,seconds\n1,1\n", "needs a header"),
        ("devices,epoch_s\n", "no measurements"),
        (CLEAN.encode("utf-16"), "UTF-8"),
    ],
)
def test_an_unclear_table_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_repeated_rows_get_an_interval_and_single_values_none(cores):
    imported(cores, "gpus,epoch_s\n1,9\n1,11\n2,12.5\n4,12.5\n4,12.5\n", "--scaling", "weak", "--price", "3.6")
    assert cores.column("summary", "speedup") == pytest.approx([1, 1.6, 3.2])
    assert [low is not None for low in cores.column("summary", "speedup_low")] == [True, False, True]
    assert cores.column("summary", "cost") == pytest.approx([0.01, 0.025, 0.05])


def test_throughput_alone_invents_no_epoch_time_and_the_verdict_chooses(cores):
    said = imported(cores, "devices,samples_per_s\n1,100\n2,210\n4,300\n8,400\n16,390\n", "--scaling", "strong")
    assert set(cores.column("summary", "epoch_s")) == {None}
    assert "Fastest: 8 GPUs. Cheapest: 2 GPUs. Largest that is still 70% efficient: 4 GPUs." in said


@needs_data
def test_the_flood_papers_faults_are_named(cores):
    said = imported(cores, (DATA / "published/flood_paper.csv").read_text(), "--scaling", "strong")
    assert cores.codes() == {"superlinear-growth", "slowdown"}
    assert cores.column("summary", "exponent")[0] == pytest.approx(1.9, abs=0.05)
    assert said.count("rests on single values") == 4


@pytest.mark.parametrize(
    ("new", "options", "code", "word"),
    [
        ("5.9 6 6.1", [], 1, "+20.0%"),
        ("5.9 6 6.1", ["--threshold", "25%"], 0, "ok"),
        ("4.5 5.4 6.3", [], 0, "unclear"),
    ],
)
def test_compare_fails_on_a_loss_beyond_threshold_and_noise(cores, new, options, code, word):
    for name, times in [("base", "4.95 5 5.05"), ("new", new)]:
        text = "workload,devices,epoch_s\na,1,10\na,1,10.1\na,1,9.9\n" + "".join(f"a,2,{t}\n" for t in times.split())
        imported(cores, text, "--scaling", "strong", name=name)
    assert word in cores.run("gpuscale", "compare", "base", "new", *options, code=code)


def test_the_verdict_says_when_fewer_devices_may_be_as_fast(cores):
    text = "devices,epoch_s\n1,99\n1,101\n2,49\n2,53\n4,48\n4,52\n"
    said = imported(cores, text, "--scaling", "strong")
    assert "Fastest: 4 GPUs, but not beyond the noise against 2 GPUs." in said
