"""Writing to standard output, which may be a pipe that its reader has closed."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def translate_closed_pipe() -> Iterator[None]:
    """Around a write to a stream, raise BrokenPipeError for EINVAL, which is how Windows reports a closed pipe."""
    try:
        yield
    except OSError as error:
        if error.errno == errno.EINVAL:
            raise BrokenPipeError(errno.EPIPE, "The pipe was closed") from None
        raise
