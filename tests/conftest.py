import shutil
import subprocess

import pytest
from hypothesis import settings

from support import ROOT, Machine

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    """The tests leave the user's image cache alone."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GPUSCALE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def drivers(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("the fake NVML library needs a C compiler")
    folder = tmp_path_factory.mktemp("drivers")
    for age in ("NEW", "OLD"):
        (folder / age).mkdir()
        flags = ["-shared", "-fPIC", f"-D{age}", "-Wl,-soname,libnvidia-ml.so.1"]
        subprocess.run(
            ["cc", *flags, "-o", folder / age / "libnvidia-ml.so.1", ROOT / "tests/fakes/nvml.c"], check=True
        )
    return folder


@pytest.fixture
def gpus(tmp_path, drivers):
    """A machine with two fake GPUs."""
    variables = {"LD_LIBRARY_PATH": str(drivers / "NEW"), "FAKE_NVML_GPUS": "2", "FAKE_NVML_STATE": str(tmp_path)}
    return Machine(tmp_path, **variables)


@pytest.fixture
def cores(tmp_path):
    """A machine with no GPU."""
    return Machine(tmp_path, CUDA_VISIBLE_DEVICES="")
