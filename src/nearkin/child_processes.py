"""The environment of the Python processes that nearkin starts."""

import os
import sys


def create_child_environment() -> dict[str, str]:
    """Return an environment in which a child imports what this process can, even from paths added at run time."""
    import_paths = [os.path.abspath(path) for path in sys.path if isinstance(path, str)]
    return os.environ | {"PYTHONPATH": os.pathsep.join(import_paths)}
