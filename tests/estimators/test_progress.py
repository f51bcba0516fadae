"""The progress bar of `verbose`."""

import pytest
from subprocesses import run_python

from nearkin import KMeans


@pytest.mark.parametrize("verbose", [0, 1])
def test_progress_goes_to_standard_error_only_if_verbose(verbose, rng, capsys):
    KMeans(3, verbose=verbose).fit(rng.random((100, 2)))
    output = capsys.readouterr()
    assert output.out == ""
    if verbose:
        assert "100%" in output.err
    else:
        assert output.err == ""


def test_rich_is_not_imported_without_verbose():
    code = "import sys, nearkin; nearkin.KMeans(2).fit([[0, 0], [1, 1], [5, 5]]); print('rich' in sys.modules)"
    assert run_python(code) == "False"
