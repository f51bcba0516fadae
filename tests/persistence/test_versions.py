"""The chain of migrations, with synthetic format versions 2 and 3."""

from typing import Any

import msgspec
import pytest
from numpy.testing import assert_array_equal
from paths import SAVED_MODELS_DIRECTORY

import nearkin
from nearkin.persistence import schema_v1, schema_v2
from nearkin.persistence.archive import read_archive, write_archive
from nearkin.persistence.versions import FORMAT_VERSIONS, FormatVersion, read_model_file, write_model_file

pytestmark = pytest.mark.portable

VERSION_1_PATH = SAVED_MODELS_DIRECTORY / "cluster-1.model"


class DocumentV2(msgspec.Struct, forbid_unknown_fields=True):
    kind: str
    preprocessing: schema_v1.SavedEncoder
    summary: dict[str, Any]


class DocumentV3(DocumentV2):
    migration_count: int


def migrate_1_to_2(document, arrays):
    """Rename a key and an array, and drop a key."""
    arrays["centers"] = arrays.pop("centres")
    return {"kind": document["kind"], "preprocessing": document["encoder"], "summary": document["summary"]}, arrays


def migrate_2_to_3(document, arrays):
    return document | {"migration_count": 1}, arrays


@pytest.fixture
def only_version_1(monkeypatch):
    """Unregister the later versions, so that the synthetic ones follow version 1."""
    for version in list(FORMAT_VERSIONS)[1:]:
        monkeypatch.delitem(FORMAT_VERSIONS, version)


def register_next_version(monkeypatch, schema, migration):
    version = max(FORMAT_VERSIONS)
    monkeypatch.setitem(FORMAT_VERSIONS, version, FORMAT_VERSIONS[version]._replace(migrate_to_next=migration))
    monkeypatch.setitem(FORMAT_VERSIONS, version + 1, FormatVersion(schema))


def test_every_version_but_the_current_has_a_migration():
    current_version = max(FORMAT_VERSIONS)
    assert list(FORMAT_VERSIONS) == list(range(1, current_version + 1))
    for number, version in FORMAT_VERSIONS.items():
        assert (version.migrate_to_next is None) == (number == current_version)


@pytest.mark.usefixtures("only_version_1")
def test_a_file_passes_through_every_later_migration(monkeypatch, tmp_path):
    original_document, original_arrays = read_model_file(VERSION_1_PATH)
    register_next_version(monkeypatch, DocumentV2, migrate_1_to_2)
    write_model_file(tmp_path / "version-2", *read_model_file(VERSION_1_PATH))
    register_next_version(monkeypatch, DocumentV3, migrate_2_to_3)
    for path in (VERSION_1_PATH, tmp_path / "version-2"):
        document, arrays = read_model_file(path)
        assert document == DocumentV3("cluster", original_document.saved_encoder, original_document.saved_summary, 1)
        assert_array_equal(arrays["centers"], original_arrays["centres"])


def test_a_migrated_model_is_saved_in_a_version_that_an_older_reader_rejects(monkeypatch, tmp_path):
    def add_note(document, arrays):
        document["summary"]["notes"].append("Migrated.")
        return document, arrays

    current_version = max(FORMAT_VERSIONS)
    expected_summary = nearkin.load(VERSION_1_PATH).summary | {"notes": ["Migrated."]}
    with monkeypatch.context() as patch:
        register_next_version(patch, schema_v2.AnyDocument, add_note)
        model = nearkin.load(VERSION_1_PATH)
        assert model.summary == expected_summary
        model.save(tmp_path / "model")
        assert nearkin.load(tmp_path / "model").summary == expected_summary
    with pytest.raises(ValueError, match=rf"version {current_version + 1}, newer .*\({current_version}\)"):
        nearkin.load(tmp_path / "model")


@pytest.mark.usefixtures("only_version_1")
def test_a_document_is_validated_before_it_is_migrated(monkeypatch, tmp_path):
    archive = read_archive(VERSION_1_PATH, max_version=1)
    del archive.document["encoder"]
    write_archive(tmp_path / "model", archive)
    register_next_version(monkeypatch, DocumentV2, migrate_1_to_2)
    with pytest.raises(ValueError, match=r"schema of format version 1.*`encoder`"):
        read_model_file(tmp_path / "model")


@pytest.mark.usefixtures("only_version_1")
def test_the_result_of_a_migration_is_validated(monkeypatch):
    register_next_version(monkeypatch, DocumentV3, migrate_1_to_2)
    with pytest.raises(ValueError, match=r"schema of format version 2.*`migration_count`"):
        read_model_file(VERSION_1_PATH)
