"""The scenario registry, and the timing of one library on one scenario in a process of its own."""

import math
import multiprocessing
import os
import pkgutil
import time
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy  # noqa: F401 (loads the BLAS library that threadpool_info reports)
from threadpoolctl import threadpool_info

NEARKIN = "nearkin"
MAX_UNREPEATED_SECONDS = 4.0  # another library's first call is not repeated if it takes longer; saves time only

type Metrics = dict[str, float | str]


@dataclass(frozen=True)
class RunConfig:
    """The settings of one scenario's run, which are the same for all its libraries."""

    seed: int
    scale: float  # in (0, 1]
    temp_directory: Path  # removed after the scenario

    def scale_count(self, count: int, minimum: int = 100) -> int:
        """Return `count` times `scale`, but no less than `minimum` unless `count` is."""
        return min(count, max(minimum, math.ceil(count * self.scale)))

    def scale_sequence[T](self, items: Sequence[T]) -> Sequence[T]:
        """Return the leading fraction `scale` of `items`, and at least one."""
        return items[: self.scale_count(len(items), minimum=1)]


@dataclass(frozen=True)
class Workload:
    """The call to time, and an untimed function from its result to the figures to print."""

    run: Callable[[], Any]
    compute_metrics: Callable[[Any], Metrics] = lambda result: {}


def compare_inertia(nearkin_metrics: Metrics, library_metrics: Metrics) -> Metrics:
    """Return the library's inertia relative to nearkin's, if the scenario reports one."""
    if not nearkin_metrics.get("inertia"):
        return {}
    return {"relative to nearkin's": f"{library_metrics['inertia'] / nearkin_metrics['inertia'] - 1:+.2%}"}


@dataclass(frozen=True)
class Scenario:
    """One job that several libraries run on the same input."""

    name: str
    description: str
    library_names: Sequence[str]  # the names of nearkin's variants start with "nearkin"
    create_workload: Callable[[str, RunConfig], Workload]  # takes a library name; its own time does not count
    public_data_path: str | None = None  # below NEARKIN_DATA; the scenario is skipped if it is absent
    repeat_seconds: float = 1.0  # the call is repeated until the repetitions have taken this long
    max_calls: int = 50
    compare_metrics: Callable[[Metrics, Metrics], Metrics] = compare_inertia


@dataclass(frozen=True)
class Measurement:
    """One library's result. If `seconds` is None, `message` says why."""

    seconds: float | None = None
    metrics: Metrics = field(default_factory=dict)
    message: str = ""
    has_failed: bool = False


_SCENARIOS: dict[str, Scenario] = {}


def register_scenario(name: str, description: str, library_names: Sequence[str], **options: Any) -> Callable[..., Any]:
    """Return a decorator that registers a `create_workload` function. `options` are further fields of `Scenario`."""

    def register_function(create_workload: Callable[[str, RunConfig], Workload]) -> Callable[..., Workload]:
        if name in _SCENARIOS:
            raise ValueError(f"scenario {name!r} is already registered")
        _SCENARIOS[name] = Scenario(name, description, library_names, create_workload, **options)
        return create_workload

    return register_function


def load_scenarios() -> dict[str, Scenario]:
    """Import every module of the `scenarios` package, and return their scenarios by name."""
    for module in pkgutil.iter_modules(import_module("scenarios").__path__):
        import_module(f"scenarios.{module.name}")
    return _SCENARIOS


def measure_in_subprocess(scenario_name: str, library_name: str, config: RunConfig) -> Measurement:
    """Measure a library in a new process, so that no other library's threads compete for the cores."""
    with (
        patch.dict(os.environ, _select_blas_kernel(library_name)),
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor,
    ):
        try:
            return executor.submit(_measure_library, scenario_name, library_name, config).result()
        except Exception as error:
            if isinstance(error, ModuleNotFoundError) and not (error.name or "").startswith(NEARKIN):
                return Measurement(message=f"skipped: {error}")
            traceback.print_exception(error)
            return Measurement(message=f"failed: {error!r}", has_failed=True)


def _measure_library(scenario_name: str, library_name: str, config: RunConfig) -> Measurement:
    """Call the workload repeatedly, and return its shortest time and the metrics of its last result."""
    scenario = load_scenarios()[scenario_name]
    workload = scenario.create_workload(library_name, config)
    durations: list[float] = []
    while len(durations) < scenario.max_calls:
        start_time = time.perf_counter()
        result = workload.run()
        durations.append(time.perf_counter() - start_time)
        # nearkin's first call may compile, so it is repeated however long it takes.
        is_slow_baseline = not library_name.startswith(NEARKIN) and durations[0] > MAX_UNREPEATED_SECONDS
        if is_slow_baseline or sum(durations[1:]) > scenario.repeat_seconds:
            break
    return Measurement(min(durations), workload.compute_metrics(result))


def _select_blas_kernel(library_name: str) -> dict[str, str]:
    """Return the environment variable that gives a library its fastest OpenBLAS kernel, unless the user set it.

    The OpenBLAS that FAISS bundles does not recognize recent processors, so it gets the kernel that NumPy's selects.
    """
    if "OPENBLAS_CORETYPE" in os.environ or not library_name.startswith(("faiss", "superkmeans")):
        return {}
    architectures = {library.get("architecture") for library in threadpool_info()}
    if architectures & {"SkylakeX", "Cooperlake", "SapphireRapids"}:
        return {"OPENBLAS_CORETYPE": "SkylakeX"}
    if architectures & {"Haswell", "Zen"}:
        return {"OPENBLAS_CORETYPE": "Haswell"}
    return {}
