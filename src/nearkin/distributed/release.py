"""The identifier of the installed release, which the client compares with those of the scheduler and workers."""

import hashlib
from importlib.metadata import version
from pathlib import Path

_DIGEST_LENGTH = 8  # hexadecimal digits: enough to tell installations apart


def get_release() -> str:
    """Return the version and a digest of the sources. Installations from two commits may have the same version."""
    package_directory = Path(__file__).parents[1]
    sources = sorted(path.read_text(encoding="utf-8") for path in package_directory.rglob("*.py"))
    digest = hashlib.sha256("".join(sources).encode()).hexdigest()
    return f"{version('nearkin')} (source digest {digest[:_DIGEST_LENGTH]})"
