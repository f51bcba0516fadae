import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from paths import TESTS_DIRECTORY

from nearkin.engine.runtime import compile_budget

compile_budget.MAX_DEFERRED_CYCLES = 0  # so that small inputs reach every method, whatever the cache holds

settings.register_profile(
    "quick", max_examples=30, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Run a file's tests in one process, so that they share its fixtures; but spread the long fuzzer rounds."""
    for item in items:
        if "fuzzer" not in item.name:
            item.add_marker(pytest.mark.xdist_group(item.path.relative_to(TESTS_DIRECTORY).as_posix()))
