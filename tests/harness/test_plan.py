import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuscale.errors import InputError
from gpuscale.plan.options import from_command_line, from_experiment
from gpuscale.plan.planner import make_job, plan
from gpuscale.plan.rounds import Schedule
from gpuscale.plan.study import Data
from support import ROOT, planned, pool


def data(samples):
    return Data(name="photos", generated=False, fingerprint="0", samples=samples)


def points(study, sweep=0):
    return [(p.devices, p.fraction, p.batch) for p in (study.points[i] for i in study.sweeps[sweep].points)]


def experiment(tmp_path, text, **given):
    (tmp_path / "e.toml").write_bytes(text.encode())
    request = from_experiment(tmp_path / "e.toml", given)
    return plan(request, [make_job(sweep) for sweep in request.sweeps], pool(2))


def test_a_strong_sweep_fixes_the_batch_and_counts_by_powers_of_two():
    assert points(planned(devices=pool(6))) == [(1, 1, 48), (2, 1, 48), (4, 1, 48), (6, 1, 48)]


def test_weak_runs_two_sweeps_that_share_their_last_point():
    study = planned("weak", pool(4))
    assert points(study, 0) == [(1, 0.25, 8), (2, 0.5, 16), (4, 1, 32)]
    assert points(study, 1) == [(4, 0.25, 32), (4, 0.5, 32), (4, 0.75, 32), (4, 1, 32)]
    assert len(study.points) == 6


def test_built_in_workloads_on_gpus_get_a_cpu_baseline():
    assert [devices for devices, *_ in points(planned(data=data(100)))] == [0, 1, 2]
    assert [devices for devices, *_ in points(planned(data=data(100), devices=pool(16, "cpu")))] == [1, 2, 4]


def test_the_default_batch_shrinks_to_fit_the_smallest_fraction():
    assert points(planned("weak", pool(4), data(90)), 1)[0] == (4, 0.25, 20)


@given(st.sampled_from(["strong", "weak"]), st.integers(1, 16), st.integers(1, 3000))
def test_a_plan_is_refused_or_gives_every_device_a_full_batch(kind, size, samples):
    try:
        study = planned(kind, pool(size), data(samples))
    except InputError as error:
        assert "less than one batch" in str(error)
        return
    for point in study.points:
        assert point.batch % max(1, point.devices) == 0
        assert 0 < point.batch <= samples * point.fraction + 1e-6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch": "6", "devices": pool(4)}, "--batch 6 does not divide among 4 GPUs. Use 4 or 8."),
        ({"counts": "1,4"}, "Use --counts 1"),
        ({"counts": "0"}, "--counts 0"),
        ({"fraction": "nan"}, "--fraction nan"),
        ({"timeout": "soon"}, "not a duration"),
        ({"precision": "2"}, "5%"),
        ({"budget": "1m"}, "--precision"),
        ({"epoch_pattern": "step"}, "one group"),
        ({"explain": True, "repeats": "1"}, "--repeats 2"),
        ({"explain": True, "devices": pool(1)}, "one device with several"),
        ({"backend": "jax"}, "built-in"),
        ({"repeats": "999999"}, "limit"),
    ],
)
def test_an_impossible_plan_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        planned(**options)


def test_a_command_must_have_a_way_to_receive_what_the_study_sets():
    (weak, _), (batched,) = (
        from_command_line(kind, {"command": ["python", "a.py"]} | more).sweeps
        for kind, more in [("weak", {}), ("strong", {"batch": 8})]
    )
    for sweep, key in [(weak, "fraction"), (batched, "batch")]:
        with pytest.raises(InputError, match=f"sets the {key}"):
            make_job(sweep)
        assert make_job(sweep, script=f"os.environ['GPUSCALE_{key.upper()}']").name == "a.py"


def test_the_paper_experiment_is_the_papers_protocol():
    request = from_experiment(ROOT / "experiments/paper.toml", {})
    study = plan(request, [make_job(sweep, data(64)) for sweep in request.sweeps], pool(8))
    assert points(study, 1) == [(2, 0.1, 4), (2, 0.2, 4), (2, 0.3, 4), (2, 0.5, 4)]
    assert points(study, 3) == [(0, 0.5, 4), (1, 0.5, 4), (2, 0.5, 4)]


def test_an_experiment_saved_on_windows_works_and_options_override_it(tmp_path):
    text = (
        '\ufeffepochs = 2\r\ntimeout = "2m"\r\n[[sweep]]\r\nkind = "strong"\r\ncommand = "a \'b c\'"\r\nwarmup = 3\r\n'
    )
    (job,) = experiment(tmp_path, text, epochs="7").jobs
    assert (job.command, job.epochs, job.warmup, job.timeout_s) == (("a", "b c"), 7, 3, 120)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[[sweep]]\nkind = "strong"\nepoch = 1', "unknown key epoch. Did you mean epochs?"),
        ('[[sweep]]\nkind = "strong"\ngpus = "0"', "whole study"),
        ('[[sweep]]\nkind = "size"\nfractions = [2]', r"e.toml: fractions = \[2\]"),
        ('[[sweep]]\nkind = "strong"\n[[sweep]]\nkind = "strong"', "Give one of them a name"),
        ("[[sweep]]\nepochs = 1", "needs kind"),
        ('[[sweep]]\nkind = "size"\nexplain = true', "explain does nothing in a size sweep"),
        ("epochs = 1", "no .*sweep"),
        ("epochs =", "not TOML"),
    ],
)
def test_a_wrong_experiment_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        experiment(tmp_path, text)


def follow(schedule, status=lambda point: "ok"):
    slots = []
    for slot in schedule:
        slots.append(slot)
        schedule.record(slot, status(slot[0]), 10)
    return slots


def test_each_round_has_every_point_in_a_seeded_order_of_its_own():
    study = planned(devices=pool(16))
    slots = follow(Schedule(study, set))
    rounds = [tuple(point for point, _ in slots[i : i + 5]) for i in (0, 5, 10)]
    assert [sorted(each) for each in rounds] == [[0, 1, 2, 3, 4]] * 3
    assert len(set(rounds)) == 3
    assert slots == follow(Schedule(study, set))


@pytest.mark.parametrize(("status", "tries"), [("failed", 2), ("timeout", 2), ("oom", 1)])
def test_a_hopeless_point_is_given_up(status, tries):
    slots = follow(Schedule(planned(repeats=5), set), lambda point: status if point else "ok")
    assert sorted(point for point, _ in slots) == [0] * 5 + [1] * tries


def test_extra_launches_go_to_imprecise_points_until_the_budget_is_spent():
    slots = follow(Schedule(planned(devices=pool(4), precision="2%", budget="135"), lambda: {0, 2}))
    assert sorted(slots[9:]) == [(0, 3), (0, 4), (2, 3), (2, 4)]
