"""Ctrl-C that always works within a second, and never costs a finished epoch.

Python's own KeyboardInterrupt would wait for the compiler, which may also swallow it, and could
strike in the middle of a checkpoint.
"""

import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from tinynet.callbacks import Callback, Logs

GRACE = 0.5  # seconds in which a checkpoint that is under way can finish


@contextmanager
def prompt_interrupts(message: str) -> Iterator[Callback]:
    """On Ctrl-C the callback stops before the next epoch, or else the process ends as if killed."""
    asked, left = threading.Event(), threading.Event()

    class StopBetweenEpochs(Callback):  # it has no attributes, which a checkpoint would restore
        def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
            if asked.is_set():
                raise KeyboardInterrupt(message)

    if threading.current_thread() is not threading.main_thread():  # signals go to that one alone
        yield StopBetweenEpochs()
        return

    def watch() -> None:
        while (number := reader.recv(1)) and number[0] != signal.SIGINT:
            continue
        asked.set()
        if not left.wait(GRACE):
            print(f"\ntinynet: {message}", file=sys.stderr, flush=True)
            os._exit(130)

    # Python writes each signal's number to this pair at once, whatever the main thread is doing.
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    wakeup = signal.set_wakeup_fd(writer.fileno())
    handler = signal.signal(signal.SIGINT, lambda *_: None)
    (watcher := threading.Thread(target=watch, daemon=True)).start()
    try:
        yield StopBetweenEpochs()
    finally:
        left.set()
        signal.signal(signal.SIGINT, handler)
        signal.set_wakeup_fd(wakeup)
        writer.close()
        watcher.join()
        reader.close()
