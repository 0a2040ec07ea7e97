import pytest

from gpuscale.analysis import intervals
from simulation import CASES, simulate


def test_an_interval_is_students_t():
    estimate = intervals.mean([9, 10, 11])
    assert (estimate.low, estimate.high) == pytest.approx((10 - 4.303 / 3**0.5, 10 + 4.303 / 3**0.5), abs=1e-3)


def test_a_single_value_borrows_no_interval():
    assert intervals.mean([10], intervals.pooled([[9, 10, 11]])).low is None


def test_a_point_is_as_noisy_as_the_pool_or_as_itself():
    calm, wild = [10, 10, 10], [90, 100, 110]
    spread = intervals.pooled([calm, wild])
    assert intervals.mean(calm, spread).variance == pytest.approx(0.005 * 10**2 / 3)
    assert intervals.mean(wild, spread).variance == pytest.approx(100 / 3)


@pytest.mark.parametrize("adaptive", [False, True])
@pytest.mark.parametrize(("shape", "noise"), CASES)
def test_intervals_cover_the_truth_and_healthy_studies_pass(shape, noise, adaptive):
    shares = simulate(shape, noise, adaptive)
    assert shares["times"] >= 0.93
    assert shares["ratios"] >= 0.93
    if noise == 0.01:
        assert shares["warned"] <= 0.05
    if noise == 0.01 and adaptive and shape != "drift":
        assert shares["precise"] >= 0.95
        assert shares["machine time"] <= 0.5
