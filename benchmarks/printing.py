"""Printing measurements."""

import statistics

from harness import NEARKIN, Measurement, Metrics, Scenario


def print_measurements(scenario: Scenario, measurements: dict[str, Measurement]) -> None:
    """Print a line for each library: its time, that time divided by nearkin's, and its metrics."""
    print(f"{scenario.name}: {scenario.description}")
    reference = measurements.get(NEARKIN, Measurement())
    for library_name, measurement in measurements.items():
        if measurement.seconds is None:
            print(f"  {library_name:20}{measurement.message}", flush=True)
            continue
        metrics = measurement.metrics
        time_ratio = ""
        if library_name != NEARKIN and reference.seconds is not None:
            time_ratio = f"{measurement.seconds / reference.seconds:.2f}x"
            metrics = metrics | scenario.compare_metrics(reference.metrics, metrics)
        line = f"  {library_name:20}{measurement.seconds * 1000:12.3f} ms{time_ratio:>9}  {_format_metrics(metrics)}"
        print(line.rstrip(), flush=True)


def print_summary(results: list[dict[str, Measurement]]) -> None:
    """Print nearkin's speedup over each scenario's fastest other library, whatever the quality of its result."""
    speedups = []
    for measurements in results:
        seconds = {name: result.seconds for name, result in measurements.items() if result.seconds is not None}
        baseline_seconds = [duration for name, duration in seconds.items() if not name.startswith(NEARKIN)]
        if NEARKIN in seconds and baseline_seconds:
            speedups.append(min(baseline_seconds) / seconds[NEARKIN])
    if len(speedups) > 1:
        fastest_count = sum(speedup >= 1 for speedup in speedups)
        print(
            f"nearkin is the fastest in {fastest_count} of {len(speedups)} scenarios; "
            f"its median speedup is {statistics.median(speedups):.1f}x"
        )


def _format_metrics(metrics: Metrics) -> str:
    return "; ".join(f"{name}: {_format_metric(value)}" for name, value in metrics.items())


def _format_metric(value: float | str) -> str:
    return str(value) if isinstance(value, str | int) else f"{value:.6g}"
