import os
import tarfile
from pathlib import Path

import jax
import pytest
import shapes  # noqa: F401
from hypothesis import settings

from cljax.train.mappings import drop_programs_if_crowded

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
# An accelerator's float32 products would otherwise keep three digits, too few for comparisons.
if jax.default_backend() != "cpu":
    jax.config.update("jax_default_matmul_precision", "highest")

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared_data():
    """Real corpus excerpts and golden values, which are not part of the repository."""
    if not SHARED_DATA.is_dir():
        pytest.skip("needs the reference data in ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """One cache for the session, so that tests and their subprocesses share compiled programs."""
    base = tmp_path_factory.getbasetemp()
    cache = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache"
    os.environ["CLJAX_CACHE"] = str(cache)
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache / "compiled"))
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.1"
    jax.config.update("jax_compilation_cache_dir", os.environ["JAX_COMPILATION_CACHE_DIR"])
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


@pytest.fixture(autouse=True)
def room_for_programs():
    """Earlier than a sweep would, so that none has to in the middle of a test."""
    drop_programs_if_crowded(share=0.3)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and os.environ.get("CLJAX_FORBID_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"{item.nodeid} may not be skipped here: {report.longrepr}"
    return report


@pytest.fixture(scope="module")
def real_lists(shared_data, tmp_path_factory):
    """A folder with ReMASC's real `meta.csv` files, and no audio."""
    folder = tmp_path_factory.mktemp("real")
    with tarfile.open(shared_data / "remasc_meta.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    return folder
