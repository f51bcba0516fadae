"""The scenarios' input data: generated from a seed, or read from the public data sets in `NEARKIN_DATA`."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from harness import RunConfig

PUBLIC_DATA_DIRECTORY = Path(os.environ.get("NEARKIN_DATA", "data"))
EXAMPLES_DIRECTORY = Path(__file__).parents[1] / "examples"

MIN_ROWS_PER_K = 20  # a shrunk input keeps this many rows for each cluster or neighbor


@dataclass(frozen=True)
class ArraySpec:
    """The shape and distribution of a scenario's rows and queries."""

    row_count: int
    column_count: int
    query_count: int = 0  # with 0, the stored rows are the queries
    dtype: str = "float32"
    source: str = "mixture"  # "mixture", "uniform", "normal", or a file of the public data's vectors/

    @property
    def public_path(self) -> Path | None:
        path = PUBLIC_DATA_DIRECTORY / "vectors" / self.source
        return path if path.is_file() else None

    def __str__(self) -> str:
        source = self.source
        if source.endswith(".npz") and self.public_path is None:
            source = f"a synthetic substitute for {source}"
        queries = f", {self.query_count:,} queries" if self.query_count else ""
        return f"{self.row_count:,} x {self.column_count} {self.dtype} ({source}){queries}"

    def create_arrays(self, config: RunConfig, k: int = 10) -> tuple[np.ndarray, np.ndarray]:
        """Return the stored rows and the queries. A mixture replaces a public file that is absent."""
        row_count = config.scale_count(self.row_count, minimum=MIN_ROWS_PER_K * k)
        shape = (row_count + config.scale_count(self.query_count), self.column_count)
        rng = np.random.default_rng(config.seed)
        if self.source == "uniform":
            data = rng.random(shape)
        elif self.source == "normal":
            data = rng.standard_normal(shape, dtype=np.float32)
        elif self.public_path is None:
            data = _sample_mixture(shape, self.dtype, rng)
        else:
            data = rng.permutation(np.load(self.public_path)["X"])[: shape[0]]
        data = np.ascontiguousarray(data, dtype=self.dtype)
        if data.shape != shape:
            raise ValueError(f"{self.source} has shape {data.shape}; expected {shape}")
        stored_rows = data[:row_count]
        queries = data[row_count:] if self.query_count else stored_rows
        return stored_rows, queries

    def create_rows(self, config: RunConfig, k: int = 10) -> np.ndarray:
        return self.create_arrays(config, k)[0]


def _sample_mixture(shape: tuple[int, int], dtype: str, rng: np.random.Generator) -> np.ndarray:
    """Sample 200 overlapping Gaussians of unequal weight, with a decaying spectrum like that of real features."""
    component_count = 200
    row_count, column_count = shape
    components = rng.choice(component_count, row_count, p=rng.dirichlet(np.full(component_count, 2.0)))
    data = rng.standard_normal(shape, dtype=np.float32)
    data += rng.standard_normal((component_count, column_count), dtype=np.float32)[components]
    rotation = np.linalg.qr(rng.standard_normal((column_count, column_count)))[0]
    spectrum = np.arange(1, column_count + 1)[:, None] ** -0.5
    return data @ (rotation * spectrum).astype(dtype)


def make_blobs(row_count: int, column_count: int, seed: int) -> np.ndarray:
    """Sample 12 Gaussians of unit variance and equal weight."""
    blob_count = 12
    rng = np.random.default_rng(seed)
    noise = rng.normal(size=(row_count, column_count))
    centers = rng.normal(size=(blob_count, column_count)) * 2
    return noise + centers[rng.integers(blob_count, size=row_count)]


def make_documents(document_count: int, vocabulary_size: int, seed: int) -> Any:
    """Return sparse unit tf-idf vectors of about 60 distinct words, from 40 topics over a Zipf vocabulary."""
    from scipy.sparse import csr_array
    from sklearn.feature_extraction.text import TfidfTransformer

    words_per_document = 80
    topic_count = 40
    rng = np.random.default_rng(seed)
    ranks = (vocabulary_size ** rng.random((document_count, words_per_document))).astype(int)
    is_topic_word = rng.random(ranks.shape) < 0.5
    topic_offsets = rng.integers(topic_count, size=(document_count, 1)) * (vocabulary_size // (topic_count + 1))
    word_indices = ((ranks + is_topic_word * topic_offsets) % vocabulary_size).ravel().astype(np.int32)
    document_indices = np.repeat(np.arange(document_count, dtype=np.int32), words_per_document)
    counts = csr_array(
        (np.ones(word_indices.size), (document_indices, word_indices)), (document_count, vocabulary_size)
    )
    return TfidfTransformer().fit_transform(counts)
