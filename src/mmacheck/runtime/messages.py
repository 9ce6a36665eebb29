"""The messages that a worker sends to its parent, and how a failed process is described."""

import re
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import NamedTuple

from mmacheck.model import DispatchResult

_GPU_FAULT = re.compile(r"Memory access fault by GPU.*|aborting with error : HSA_STATUS.*|GPU Hang")
_SIGNAL_NAMES = {number.value: number.name for number in signal.Signals}
_EXCERPT_LENGTH = 2000

parent_connection: Connection | None = None
"""None outside a worker."""


class Reply(NamedTuple):
    """The return value of a task, or the traceback of its exception."""

    value: object
    traceback: str | None = None


class Heartbeat(NamedTuple):
    """The task is running, and sends its next message within `seconds`."""

    seconds: float
    progress: tuple[int, ...] | None = None
    """The arguments of the simulator's progress callback."""


class StepProgress(NamedTuple):
    """`done` of `total` steps of a long task have finished. `unit` is their plural name."""

    done: int
    total: int
    unit: str


class CallState(NamedTuple):
    """Whether the task is now inside IREE's runtime, which a timeout is then attributed to."""

    is_in_call: bool


class DispatchState(NamedTuple):
    """The dispatch of a model that is now running alone, which a crash is then attributed to."""

    running: str | None
    finished: Sequence[DispatchResult] = ()
    """The results since the previous message."""


type Message = Reply | Heartbeat | CallState | DispatchState | StepProgress


def send_to_parent(message: Message) -> None:
    if parent_connection:
        parent_connection.send(message)


@contextmanager
def report_call() -> Iterator[None]:
    """Tell the parent that the block calls IREE's runtime."""
    send_to_parent(CallState(is_in_call=True))
    try:
        yield
    finally:
        send_to_parent(CallState(is_in_call=False))


@contextmanager
def report_dispatch(name: str, finished: Sequence[DispatchResult]) -> Iterator[None]:
    """Tell the parent that the block runs the dispatch `name`, after those in `finished`."""
    send_to_parent(DispatchState(name, finished))
    try:
        yield
    finally:
        send_to_parent(DispatchState(None))


def format_dispatch_failure(name: str, number: int, message: str) -> str:
    return f"{name}, dispatch {number} in execution order: {message}"


def find_gpu_fault(log: str) -> str | None:
    """Return a message for the first GPU fault that ROCm reported in `log`."""
    fault = _GPU_FAULT.search(log)
    return fault and f"the GPU faulted: {fault[0]}"


def truncate_log(log: str) -> str:
    """Return the start and the end of `log`: a crash report has its cause first."""
    if len(log) > 2 * _EXCERPT_LENGTH:
        log = f"{log[:_EXCERPT_LENGTH]}\n...\n{log[-_EXCERPT_LENGTH:]}"
    return log.strip()


def describe_exit(process_name: str, returncode: int | None) -> str:
    """Return a message for `returncode`, which is as in `subprocess`."""
    if returncode is None or returncode >= 0:
        return f"{process_name} exited with status {returncode}"
    hint = " (out of memory?)" if returncode == -signal.SIGKILL else ""
    return f"{process_name} died of {_SIGNAL_NAMES.get(-returncode, f'signal {-returncode}')}{hint}"


def is_external_kill(returncode: int | None) -> bool:
    """Return whether the process was killed from outside, as when memory runs out."""
    return returncode in (-signal.SIGKILL, -signal.SIGTERM)
