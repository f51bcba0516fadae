"""Directories that tests read."""

from pathlib import Path

TESTS_DIRECTORY = Path(__file__).parent
ROOT_DIRECTORY = TESTS_DIRECTORY.parent
EXAMPLES_DIRECTORY = ROOT_DIRECTORY / "examples"
SAVED_MODELS_DIRECTORY = TESTS_DIRECTORY / "saved"
