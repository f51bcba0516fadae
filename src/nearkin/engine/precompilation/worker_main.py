"""The entry point of a compilation worker. Each argument is a `Task`, with commas between its fields."""

import gc
import sys

from nearkin.engine.precompilation.tasks import Task

if __name__ == "__main__":
    gc.disable()  # the process is short-lived, and the compiler allocates many objects
    for argument in sys.argv[1:]:
        Task(*argument.split(",")).compile_kernels()
