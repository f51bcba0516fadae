"""The charts' records, and image files."""

from collections import Counter

import numpy as np
import polars as pl
import pytest
import reference
from paths import EXAMPLES_DIRECTORY

import nearkin
from nearkin.cli.main import main


def list_records(chart):
    return [record for dataset in chart.to_dict()["datasets"].values() for record in dataset]


@pytest.mark.parametrize(("suffix", "signature"), [("png", b"\x89PNG"), ("svg", b"<svg"), ("pdf", b"%PDF")])
def test_image_format_follows_the_suffix(suffix, signature, tmp_path):
    path = tmp_path / f"plot.{suffix}"
    assert main(["cluster", str(EXAMPLES_DIRECTORY / "climate.csv"), "-k", "5", "--plot", str(path)]) == 0
    assert path.read_bytes().startswith(signature)


def test_decision_regions_match_the_predictions_in_the_original_units():
    model = nearkin.classify(pl.read_csv(EXAMPLES_DIRECTORY / "animals.csv"), "type", k=5, ties="inconclusive")
    regions = pl.DataFrame([record for record in list_records(model.plot()) if "x2" in record])
    half_cell_width = 0.0028
    queries = regions.select(cuteness=pl.col("x") + half_cell_width, fluffiness=(pl.col("y") + pl.col("y2")) / 2)
    assert "inconclusive" in regions["group"]
    assert (model.predict(queries)["predicted"] == regions["group"]).mean() > 0.97


def test_sample_of_a_large_table_includes_small_clusters(tmp_path, rng):
    data = np.r_[rng.normal(size=(100_000, 3)), rng.normal(500, 1, (4, 3))]
    model = nearkin.cluster(pl.DataFrame(data), 2, scale="standard")
    points = [record for record in list_records(model.plot(chart="after")) if "tip" in record]
    assert sum(point["group"] == "1" for point in points) == 4

    path = tmp_path / "page.html"
    model.report(path)
    assert "of the 100,004 rows" in path.read_text(encoding="utf-8")
    assert path.stat().st_size < 3e6


@pytest.mark.parametrize("column_count", [1, 2, 5])
@pytest.mark.parametrize(
    ("estimator", "chart_name"),
    [
        (nearkin.KMeans([2, 3, 4]), "steps"),
        (nearkin.ShapeClustering(3), "profile"),
        (nearkin.KNeighborsClassifier("auto"), "confusion"),
        (nearkin.KNeighborsRegressor(), "fit"),
        (nearkin.NearestNeighbors(), "rows"),
    ],
)
def test_estimators_have_the_charts_of_table_models(estimator, chart_name, column_count, rng):
    data, labels = reference.make_blobs(45, column_count, 3, rng)
    estimator.fit(data, labels)
    tooltips = [record["tip"] for record in list_records(nearkin.plot(estimator, data)) if "tip" in record]
    assert len({tooltip.split("\n")[0] for tooltip in tooltips}) == 45
    assert list_records(nearkin.plot(estimator, data, chart=chart_name))
    with pytest.raises(ValueError, match=chart_name):
        nearkin.plot(estimator, data, chart="pie")


@pytest.mark.parametrize("ties", ["nearest", "inconclusive"])
def test_confusion_chart_counts_the_estimators_predictions(ties):
    classifier = nearkin.KNeighborsClassifier(2, weights="uniform", ties=ties)
    classifier.fit([[0.0], [1.0], [10.0], [11.0]], ["a", "b", "b", "b"])
    queries = [[0.1], [0.9], [10.5]]
    y_true = ["a", "a", "b"]
    records = list_records(nearkin.plot(classifier, queries, y_true, chart="confusion"))
    counts = {(record["actual"], record["predicted"]): record["rows"] for record in records if record["rows"]}
    assert counts == Counter(zip(y_true, classifier.predict(queries), strict=True))
