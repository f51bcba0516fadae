"""No query waits for the compiler after a model's first query."""

import pytest
from subprocesses import run_python

# A kernel that is loaded would be compiled if the cache were empty, so counting loads needs no empty cache.
SINGLE_QUERIES_SCRIPT = """
import sys
import numpy as np, pandas as pd, scipy.sparse
import nearkin
from nearkin import KMeans, KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors, ShapeClustering
from nearkin.kernels.jit.cache import KernelCache

rng = np.random.default_rng(0)
narrow = rng.random((20_000, 3))
wide = rng.standard_cauchy((8000, 70)).astype(np.float32)
repeated = rng.integers(0, 3, (5000, 4)).astype(np.uint8)
classes = rng.integers(0, 2, 20_000)
sparse = scipy.sparse.random_array((500, 50), density=0.1, format="csr", rng=0)
table = pd.DataFrame(narrow[:3000]).add_prefix("x").assign(y=classes[:3000])
incomplete_table = table.mask(rng.random(table.shape) < 0.3)
exec(sys.argv[1])
kernel_names = []
load_overload = KernelCache.load_overload
KernelCache.load_overload = lambda cache, *args: kernel_names.append(cache._name) or load_overload(cache, *args)
for index in range(int(sys.argv[3])):
    row = X[index : index + 1]
    exec(sys.argv[2])
print(kernel_names)
"""
SEARCHES = "model.kneighbors(row); model.kneighbors(row, 60); model.radius_neighbors(row, 0.1)"
# For each case: the setup code, the code that runs for each row, and the number of rows.
SINGLE_QUERY_CASES = {
    "tree": ("X = narrow; model = NearestNeighbors().fit(X); model.kneighbors(X[:1])", SEARCHES, 500),
    "float32 tree": ("X = narrow.astype('f4'); model = NearestNeighbors().fit(X); model.kneighbors(X)", SEARCHES, 500),
    "heavy tails": ("X = wide; model = NearestNeighbors().fit(X); model.kneighbors(X[:1])", SEARCHES, 100),
    "cosine": ("X = wide; model = NearestNeighbors(metric='cosine').fit(X); model.kneighbors(X[:1])", SEARCHES, 100),
    "sparse": ("X = sparse; model = NearestNeighbors().fit(X); model.kneighbors(X[:1])", SEARCHES, 5),
    "added rows": (
        "X = narrow; model = NearestNeighbors().fit(X[:9]); model.kneighbors(X[:1]); "
        "model.partial_fit(X).partial_fit(X[:1])",
        SEARCHES,
        300,
    ),
    "tied votes": (
        "X = repeated; model = KNeighborsClassifier(2).fit(X, classes[:5000]); model.kneighbors(X[:1])",
        "model.predict(row); model.predict_proba(row + 3)",
        100,
    ),
    "regressor": (
        "X = narrow; model = KNeighborsRegressor().fit(X, classes); model.kneighbors(X[:1])",
        "model.predict(row)",
        300,
    ),
    "k-means": (
        "X = wide; model = KMeans(3, init=X[:3]).fit(X); model.predict(X)",
        "model.predict(row); model.transform(row)",
        2,
    ),
    "shapes": ("X = narrow[:2000]; model = ShapeClustering().fit(X); model.predict(X[:1])", "model.predict(row)", 100),
    "cluster": (
        "X = incomplete_table; model = nearkin.cluster(table, 3); model.predict(table)",
        "model.predict(row)",
        9,
    ),
    "regress": (
        "X = incomplete_table; model = nearkin.regress(table, 'y', 3); model.predict(X[:1])",
        "model.explain(row)",
        9,
    ),
    "neighbors": (
        "X = incomplete_table; model = nearkin.neighbors(table); model.query(X[:1])",
        "model.query(row, 60)",
        9,
    ),
}


@pytest.mark.parametrize("name", SINGLE_QUERY_CASES)
def test_no_single_query_needs_a_new_kernel_after_the_first_query(name):
    assert run_python(SINGLE_QUERIES_SCRIPT, *SINGLE_QUERY_CASES[name]) == "[]"


def test_scan_is_compiled_once_exhaustive_search_exceeds_the_budget(tmp_path):
    code = """
import numpy as np
from nearkin.engine.runtime import compile_budget
from nearkin.engine.search.index import ExactIndex
from nearkin.kernels.search.scan import scan_screen
compile_budget.MAX_DEFERRED_CYCLES = 1e7
data = np.random.default_rng(0).normal(size=(2000, 30))
index = ExactIndex(data, algorithm="brute")
results = set()
for _ in range(3):
    results.add(index.search_knn(data[:50], 5)[1].tobytes())
    print(bool(scan_screen.signatures), end=" ")
print(len(results))
"""
    assert run_python(code, NUMBA_CACHE_DIR=tmp_path) == "False False True 1"
    assert run_python(code, NUMBA_CACHE_DIR=tmp_path) == "True True True 1"
