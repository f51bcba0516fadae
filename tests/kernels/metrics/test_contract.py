"""The contract of the `Metric` interface, for every metric class."""

import ast
import inspect
import math
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nearkin import kernels
from nearkin.kernels.jit.decorators import jit_kernel
from nearkin.kernels.metrics import METRICS
from nearkin.kernels.metrics.angles import Cosine
from nearkin.kernels.metrics.base import (
    Metric,
    Precomputed,
    bound_embedding_error,
    compute_distance,
    compute_distance_normalization,
    embed_row,
    to_embedded_radius,
)

pytestmark = pytest.mark.portable

# For each module that calls `declare_method`, the class that provides the default methods.
BASE_CLASSES = {"base": Metric, "reduction": Metric, "angles": Cosine}
REDUCER_METHODS = {"add_column_term", "join_partial_sums"}
WEIGHTS = [0.5, 3.0]
CASES = [(name, {}) for name in METRICS if name != "precomputed"]
CASES += [("minkowski", {"p": p, "w": w}) for p in (0.5, 1, 2, 3, math.inf) for w in (None, WEIGHTS)]
# Two columns in radians, which every metric accepts. The last row duplicates the first.
DATA = np.array([[0.3, -1.2], [0.0, 2.5], [-1.1, 0.4], [0.3, 0.7], [1.4, 0.0], [0.3, -1.2]])
# More than any metric's embedded width, plus a vector of padding.
EMBEDDING_SIZE = 128


def list_subclasses(base_class):
    direct = set(base_class.__subclasses__())
    return direct.union(*map(list_subclasses, direct))


def list_declarations():
    """Return (module name, variable name, method name) for each `declare_method` call in the kernels."""
    declarations = []
    for path in sorted(Path(kernels.__file__).parent.rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            match node:
                case ast.Assign([ast.Name(variable)], ast.Call(ast.Name("declare_method"), [ast.Constant(method)])):
                    declarations.append((path.stem, variable, method))
    return declarations


def list_public_names(cls):
    return {name for name in vars(cls) if not name.startswith("_")}


METRIC_CLASSES = sorted(list_subclasses(Metric), key=lambda metric_class: metric_class.__name__)
DECLARATIONS = list_declarations()
# One case for each class that `from_data` returns.
INSTANCES = {type(metric): metric for metric in (METRICS[name].from_data(DATA, **options) for name, options in CASES)}


@jit_kernel
def evaluate_metric(metric, data, distances, radii, embeddings, errors):
    for query_index in range(len(data)):
        embed_row(metric, data, query_index, True, embeddings[0, query_index])
        embed_row(metric, data, query_index, False, embeddings[1, query_index])
        errors[query_index] = bound_embedding_error(metric, embeddings[0, query_index], data.shape[1])
        unit, offset = compute_distance_normalization(metric, embeddings[0, query_index], data.shape[1])
        for row_index in range(len(data)):
            distances[query_index, row_index] = compute_distance(metric, data, query_index, data, row_index)
            radii[query_index, row_index] = to_embedded_radius(
                metric, distances[query_index, row_index] / unit + offset
            )


def test_every_declaring_module_has_a_base_class():
    assert {module_name for module_name, _, _ in DECLARATIONS} == set(BASE_CLASSES)


@pytest.mark.parametrize(("module_name", "variable_name", "method_name"), DECLARATIONS)
def test_declared_name_is_a_method_of_its_base_class(module_name, variable_name, method_name):
    assert variable_name == method_name
    assert inspect.isfunction(vars(BASE_CLASSES[module_name]).get(method_name))


@pytest.mark.parametrize("metric_class", METRIC_CLASSES)
def test_subclass_defines_only_declared_names(metric_class):
    """An override under a misspelled or outdated name would silently leave the base behavior in effect."""
    declared_names = list_public_names(Metric)
    declared_names |= {method for module, _, method in DECLARATIONS if issubclass(metric_class, BASE_CLASSES[module])}
    assert list_public_names(metric_class) <= declared_names


@pytest.mark.parametrize("metric_class", METRIC_CLASSES)
def test_compiled_override_keeps_the_base_parameters(metric_class):
    for module_name, _, method_name in DECLARATIONS:
        if method_name in vars(metric_class):
            expected = inspect.signature(getattr(BASE_CLASSES[module_name], method_name))
            actual = inspect.signature(getattr(metric_class, method_name))
            assert list(actual.parameters) == list(expected.parameters)


def test_reducers_define_only_the_reducer_methods():
    modules = {inspect.getmodule(metric_class) for metric_class in METRIC_CLASSES}
    classes = {cls for module in modules for _, cls in inspect.getmembers(module, inspect.isclass)}
    reducers = [cls for cls in classes if cls.__name__.endswith("Reducer")]
    assert reducers
    for reducer in reducers:
        assert {
            name for name, _ in inspect.getmembers(reducer, inspect.isfunction) if name[0] != "_"
        } == REDUCER_METHODS


def test_cases_cover_every_concrete_class():
    factories = {METRICS["seuclidean"], Precomputed}
    public_classes = {metric_class for metric_class in METRIC_CLASSES if not metric_class.__name__.startswith("_")}
    assert set(INSTANCES) == public_classes - factories


@pytest.mark.parametrize("metric", INSTANCES.values(), ids=lambda metric: type(metric).__name__)
def test_distance_is_symmetric_and_bounds_the_embedded_norm(metric):
    metric.check_rows(DATA)
    metric = metric.fit_embedding(DATA, lambda function: [function(DATA[:2]), function(DATA[2:])])
    row_count = len(DATA)
    distances = np.empty((row_count, row_count))
    radii = np.empty((row_count, row_count))
    embeddings = np.zeros((2, row_count, EMBEDDING_SIZE))
    errors = np.empty(row_count)
    evaluate_metric(metric, DATA, distances, radii, embeddings, errors)

    assert (distances < 0).any() == metric.has_negative_distances
    assert_allclose(distances, distances.T, rtol=1e-14)
    if not metric.has_negative_distances:
        assert_array_equal(distances.diagonal(), 0)
    assert_array_equal(distances[0], distances[-1])
    if metric.screen_precisions or metric.supports_tree:
        query_embeddings, row_embeddings = embeddings[..., : metric.get_embedded_width(DATA.shape[1])]
        norms = np.linalg.norm(query_embeddings[:, None] - row_embeddings, ord=metric.p, axis=2)
        assert (norms <= radii * (1 + 1e-12) + errors[:, None]).all()
        assert (norms >= radii * (1 - 1e-12) - errors[:, None]).all()
    if (box := metric.get_embedded_box(DATA.shape[1])) is not None:
        lower_bounds, upper_bounds = box
        values = embeddings[0, :, : len(lower_bounds)]
        assert_allclose(values, np.clip(values, lower_bounds, upper_bounds), rtol=1e-12)


@pytest.mark.parametrize("metric_class", METRIC_CLASSES)
def test_metric_of_the_tree_uses_no_hook_of_the_scan(metric_class):
    for name in ("fit_embedding", "compute_distance_normalization"):
        assert not metric_class.supports_tree or getattr(metric_class, name) is getattr(Metric, name)
