"""The signatures and docstrings of the table functions and of their models' methods."""

import doctest
import inspect
import re
from dataclasses import asdict

import polars as pl
import pytest

import nearkin
from nearkin.models.loading import MODEL_CLASSES
from nearkin.table.options import EncoderOptions

pytestmark = pytest.mark.portable

FIT_FUNCTIONS = [nearkin.cluster, nearkin.classify, nearkin.regress, nearkin.neighbors]
PUBLIC_METHODS = {
    method.__qualname__: method
    for model_class in MODEL_CLASSES
    for name, method in inspect.getmembers(model_class, inspect.isfunction)
    if not name.startswith("_")
}


@pytest.mark.parametrize("function", [*FIT_FUNCTIONS, nearkin.load, *PUBLIC_METHODS.values()])
def test_docstring_lists_every_parameter(function):
    parameter_section = re.search(r"Parameters\n-+\n(.*?)\nReturns\n", inspect.getdoc(function), re.DOTALL)[1]
    expected_names = [name for name in inspect.signature(function).parameters if name != "self"]
    assert re.findall(r"^(\w+) : ", parameter_section, re.MULTILINE) == expected_names


@pytest.mark.parametrize("function", [*FIT_FUNCTIONS, nearkin.load])
def test_docstring_example_runs(function, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(function.__doc__, {}, function.__name__, None, 0)
    results = doctest.DocTestRunner().run(example)
    assert results.attempted > 0
    assert results.failed == 0


@pytest.mark.parametrize("function", FIT_FUNCTIONS)
def test_encoder_options_are_keywords_with_the_same_defaults(function):
    parameters = inspect.signature(function).parameters
    expected = asdict(EncoderOptions())
    assert {name: parameters[name].default for name in expected} == expected


@pytest.mark.parametrize("function", FIT_FUNCTIONS)
def test_an_unknown_keyword_raises_a_type_error_that_names_the_function(function):
    with pytest.raises(TypeError, match=rf"^{function.__name__}\(\) got an unexpected keyword argument 'scal'"):
        function(pl.DataFrame({"x": [1, 2]}), scal="none")
