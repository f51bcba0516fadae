"""The docstrings of the public API are complete, and their examples run."""

import doctest
import inspect
import re
import shutil

import pytest
from paths import EXAMPLES_DIRECTORY

import nearkin

SECTION_HEADING = re.compile(r"^(\S.*)\n-{3,}\n", re.MULTILINE)
SLOW_EXAMPLES = {"precompile"}  # compiles every kernel


def parse_sections(documented_object):
    """Return the text of each numpydoc section of `documented_object`, by heading."""
    _, *parts = SECTION_HEADING.split(inspect.getdoc(documented_object) or "")
    return dict(zip(parts[::2], parts[1::2], strict=True))


def parse_described_names(section):
    """Return the names of the entries of `section` that have a description."""
    entries = re.findall(r"^([\w*][\w*, ]*?)(?: :.*)?\n +\S", section, re.MULTILINE)
    return {name.strip(" *") for entry in entries for name in entry.split(",")}


def list_public_methods(public_object):
    """Return the public methods that nearkin defines for `public_object`, if it is a class."""
    if not inspect.isclass(public_object):
        return []
    members = inspect.getmembers(public_object, inspect.isfunction)
    return [method for name, method in members if not name.startswith("_") and method.__module__.startswith("nearkin")]


def assert_parameters_are_documented(documented_object):
    expected = set(inspect.signature(documented_object).parameters) - {"self"}
    actual = parse_described_names(parse_sections(documented_object).get("Parameters", ""))
    assert actual == expected, documented_object.__qualname__


@pytest.mark.parametrize("name", nearkin.__all__)
def test_docstring_is_complete_and_its_examples_run(name, tmp_path, monkeypatch):
    public_object = getattr(nearkin, name)
    result_section = "Attributes" if inspect.isclass(public_object) else "Returns"
    assert {"Parameters", result_section, "Examples"} <= parse_sections(public_object).keys()
    assert_parameters_are_documented(public_object)
    for method in list_public_methods(public_object):
        assert_parameters_are_documented(method)
        assert "Returns" in parse_sections(method), method.__qualname__

    examples = doctest.DocTestParser().get_doctest(inspect.getdoc(public_object), {}, name, None, 0)
    assert examples.examples
    if name in SLOW_EXAMPLES:
        return
    shutil.copytree(EXAMPLES_DIRECTORY, tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    failure_reports = []
    assert runner.run(examples, out=failure_reports.append).failed == 0, "".join(failure_reports)
