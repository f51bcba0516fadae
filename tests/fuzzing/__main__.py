"""Run random jobs against the float64 references, and print a line of JSON with the kernels that they reached.

Run it with NUMBA_BOUNDSCHECK=1 and MALLOC_PERTURB_=165. NEARKIN_PROCESSOR selects another variant of the tile.
"""

import argparse
import faulthandler
import itertools
import json
import sys
import time
import traceback
import warnings

import numpy as np

from fuzzing.checks import CHECKS
from nearkin.engine.runtime import compile_budget
from nearkin.kernels.jit.cache import compilation_listeners
from nearkin.kernels.jit.processor import PROCESSOR
from nearkin.kernels.kmeans.assign_all import assign_all
from nearkin.kernels.kmeans.assign_bounded import assign_bounded
from nearkin.kernels.kmeans.assign_direct import assign_direct
from nearkin.kernels.search.scan import scan_screen
from nearkin.kernels.search.tree_search import search_tree

METRICS = (
    "sqeuclidean manhattan chebyshev minkowski cosine correlation seuclidean mahalanobis hamming jaccard haversine "
    "inner_product"
)
CASE_TIMEOUT_SECONDS = 300


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m fuzzing", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="the seed of the first case; each case adds 1")
    parser.add_argument("--cases", type=int, help="stop after this number of cases")
    parser.add_argument("--minutes", type=float, default=30, help="stop after this number of minutes")
    parser.add_argument("--dtypes", nargs="+", default=["float64", "float32", "uint8"])
    parser.add_argument("--metrics", nargs="*", default=METRICS.split(), help="used in half of the cases")
    parser.add_argument("--verbose", action="store_true", help="print each seed before its case, to locate a crash")
    return parser.parse_args()


def run_case(seed, dtypes, metrics):
    rng = np.random.default_rng(seed)
    dtype = str(rng.choice(dtypes))
    metric = str(rng.choice(metrics)) if rng.random() < 0.5 and metrics else "euclidean"
    CHECKS[seed % len(CHECKS)](rng, dtype, metric)


def list_reached_kernels():
    """Return the names of the search and assignment kernels that have run, with the dtype of their precision."""
    names = {kernel.__name__ for kernel in (search_tree, assign_direct) if kernel.signatures}
    for kernel in (scan_screen, assign_all, assign_bounded):
        for _, quantizer, *_ in kernel.signatures:
            names.add(f"{kernel.__name__} {quantizer[quantizer.fields.index('word_prototype')].dtype}")
    return sorted(names)


def main():
    arguments = parse_arguments()
    warnings.simplefilter("error", RuntimeWarning)
    faulthandler.enable()
    compile_budget.MAX_DEFERRED_CYCLES = 0  # so that the state of the cache does not change a case's path
    compilations = []
    compilation_listeners.append(lambda: compilations.append(1))
    deadline = time.monotonic() + 60 * arguments.minutes
    failed_seeds = []
    case_count = 0
    for seed in itertools.islice(itertools.count(arguments.seed), arguments.cases):
        if time.monotonic() > deadline:
            break
        if arguments.verbose:
            print(f"seed {seed}", file=sys.stderr, flush=True)
        faulthandler.dump_traceback_later(CASE_TIMEOUT_SECONDS, exit=True)
        try:
            run_case(seed, arguments.dtypes, arguments.metrics)
        except Exception:
            print(f"seed {seed} failed:\n{traceback.format_exc()}", file=sys.stderr, flush=True)
            failed_seeds.append(seed)
        case_count += 1
    result = {
        "processor": PROCESSOR.name,
        "case_count": case_count,
        "failed_seeds": failed_seeds,
        "compilation_count": len(compilations),
        "kernels": list_reached_kernels(),
    }
    print(json.dumps(result))
    return bool(failed_seeds)


sys.exit(main())
