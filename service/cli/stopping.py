"""SIGTERM and SIGHUP end a command as Ctrl-C does, so that it removes its drafts, copies and temporary uploads."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

SIGNALS = (signal.SIGTERM, signal.SIGHUP)
GRACE_SECONDS = 5  # after which a wait is broken off, such as for a pipe that nobody reads


@contextmanager
def stopping_cleanly() -> Iterator[None]:
    """After one of these signals, exit with the status that a shell reports for it."""
    received: list[int] = []

    def stop(number: int, frame: FrameType | None) -> None:
        if received:  # `timeout` and a closing terminal both send two, and the second must not cut the cleaning short
            return
        received.append(number)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.alarm(GRACE_SECONDS)
        on_ctrl_c = signal.getsignal(signal.SIGINT)  # asyncio's cancels the work
        if not callable(on_ctrl_c):  # a script's background job ignores Ctrl-C
            raise KeyboardInterrupt
        on_ctrl_c(number, frame)

    heeded = [number for number in SIGNALS if signal.getsignal(number) == signal.SIG_DFL]  # nohup's choice stands
    for number in heeded:
        signal.signal(number, stop)
    on_alarm = signal.getsignal(signal.SIGALRM)
    try:
        yield
    finally:
        for number in heeded:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.alarm(0)
            signal.signal(signal.SIGALRM, on_alarm)
            raise SystemExit(128 + received[0])
