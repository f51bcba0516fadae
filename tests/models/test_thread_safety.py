"""Predicting with one model from several threads."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd

import nearkin


def test_many_threads_share_one_model(rng):
    data = rng.normal(size=(5000, 6))
    table = pd.DataFrame(data[:500]).add_prefix("x").assign(kind=rng.choice(["a", "b"], 500))
    for fit_model, queries in (
        (lambda: nearkin.KMeans(40, random_state=0).fit(data), data),
        (lambda: nearkin.KNeighborsClassifier().fit(data, data[:, 0] > 0), data),
        (lambda: nearkin.classify(table, "kind"), table),
    ):
        with ThreadPoolExecutor(6) as executor:
            results = list(executor.map(fit_model().predict, [queries] * 12))
        expected = fit_model().predict(queries)
        assert all(np.array_equal(result, expected) for result in results)
