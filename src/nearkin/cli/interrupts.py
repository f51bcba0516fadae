"""Ending the process on Ctrl-C, even while it compiles or is in a long call of a native library."""

import os
import signal
import socket
import time
from threading import Thread

from nearkin.atomic import remove_temporary_paths

INTERRUPTED_STATUS = 130  # 128 + SIGINT, as a shell reports it
_GRACE_PERIOD_SECONDS = 0.5  # for the main thread to handle KeyboardInterrupt by itself
_STDERR_DESCRIPTOR = 2
_SHOW_CURSOR = b"\x1b[?25h\n"  # a progress bar hides the cursor


def start_interrupt_watcher() -> None:
    """Start a thread that ends the process if it still runs a grace period after SIGINT."""
    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    signal.set_wakeup_fd(sender.fileno())
    Thread(target=_exit_after_interrupt, args=(receiver, sender), daemon=True).start()


def _exit_after_interrupt(receiver: socket.socket, sender: socket.socket) -> None:
    with receiver, sender:  # `sender` is held so that the wakeup descriptor stays open
        while receiver.recv(1)[0] != signal.SIGINT:
            pass
        time.sleep(_GRACE_PERIOD_SECONDS)
        remove_temporary_paths()
        if os.isatty(_STDERR_DESCRIPTOR):
            os.write(_STDERR_DESCRIPTOR, _SHOW_CURSOR)
        os._exit(INTERRUPTED_STATUS)
