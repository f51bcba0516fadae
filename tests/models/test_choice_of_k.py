"""What the summary and the estimator say about a k that was chosen among candidates."""

import polars as pl
import pytest
import reference

import nearkin


@pytest.mark.parametrize(
    ("cluster_count", "candidates", "message"),
    [
        (12, range(2, 9), "No k from 2 to 8 shows an elbow"),
        (8, range(2, 9), "k = 8 is the best from 2 to 8, but at the end"),
        (4, range(4, 9), "k = 4 is the best from 4 to 8, but at the end"),
    ],
)
def test_unreliable_choice_is_reported(cluster_count, candidates, message, rng):
    data, _ = reference.make_blobs(600, 10, cluster_count, rng)
    assert message in " ".join(str(nearkin.cluster(pl.DataFrame(data), k=candidates)).split())
    with pytest.warns(UserWarning, match=message):
        nearkin.KMeans(candidates, random_state=0).fit(data)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("cluster_count", [2, 5])
def test_clear_elbow_is_reported_without_a_warning(cluster_count, rng):
    data, _ = reference.make_blobs(600, 10, cluster_count, rng)
    assert f"k = {cluster_count} was chosen" in str(nearkin.cluster(pl.DataFrame(data), k=range(2, 9)))
    assert nearkin.KMeans(range(2, 9), random_state=0).fit(data).n_clusters_ == cluster_count
