"""Rejecting files that are not intact model archives."""

import io
import json
import zipfile

import pytest
from paths import SAVED_MODELS_DIRECTORY

import nearkin

pytestmark = pytest.mark.portable

MODEL_PATH = SAVED_MODELS_DIRECTORY / "classify-1.model"


def edit_document(edit_content):
    """Return the model file with `edit_content` applied to model.json, and with the old digest."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(MODEL_PATH) as source, zipfile.ZipFile(buffer, "w") as destination:
        for name in source.namelist():
            content = source.read(name)
            destination.writestr(name, edit_content(content) if name == "model.json" else content)
    return buffer.getvalue()


def edit_version(version):
    return edit_document(lambda content: json.dumps(json.loads(content) | {"version": version}))


@pytest.mark.parametrize(
    ("create_content", "message"),
    [
        (lambda: MODEL_PATH.read_bytes()[:-100], "truncated"),
        (lambda: b"a,b\n1,2\n", "not a nearkin model"),
        (lambda: edit_document(lambda content: content.replace(b"red", b"tan")), "altered"),
        (lambda: edit_version(99), "version 99, newer"),
        (lambda: edit_version(0), "not a positive integer"),
    ],
)
def test_an_invalid_file_is_rejected(create_content, message, tmp_path):
    (tmp_path / "model").write_bytes(create_content())
    with pytest.raises(ValueError, match=message):
        nearkin.load(tmp_path / "model")


def test_a_missing_file_raises_file_not_found_error(tmp_path):
    with pytest.raises(FileNotFoundError):
        nearkin.load(tmp_path / "model")
