import pytest

LINES = []


@pytest.fixture
def figure(benchmark):
    """Records a figure with the benchmark, and prints it at the end. No benchmark passes or fails on time."""

    def record(name, value, unit):
        benchmark.extra_info[name] = value
        LINES.append(f"{name:<68}{value:>9.2f} {unit}")

    return record


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("figures")
    for line in LINES:
        terminalreporter.line(line)
