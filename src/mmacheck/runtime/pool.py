"""The parent's side of worker processes.

A worker is a fresh interpreter. The pools built on `multiprocessing` either fork, which is unsafe
beside threads, or run the parent's main script again.
"""

import fcntl
import logging
import mmap
import os
import shlex
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Pipe
from pathlib import Path
from typing import Any, cast

from mmacheck.model import DispatchResult
from mmacheck.runtime.messages import (
    CallState,
    DispatchState,
    Heartbeat,
    Message,
    StepProgress,
    describe_exit,
    find_gpu_fault,
    truncate_log,
)

# A crash appends the stack of every thread, so a GPU fault can be far from the end.
_MAX_LOG_BYTES = 1 << 20
_EXIT_SECONDS = 5
_MAX_WAIT_SECONDS = 2_000_000  # A timer overflows on infinity.
_SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(
    ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS"), "1"
)
# By default glibc returns numpy's temporaries to the kernel, only to fault them in again.
_MALLOC_ENVIRONMENT = {
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
    "MALLOC_TOP_PAD_": str(16 << 20),
}
# From ROCm 7 a GPU fault comes back as an error code, on which IREE's driver waits forever.
_GPU_FAULT_ENVIRONMENT = {"HIP_SKIP_ABORT_ON_GPU_ERROR": "0", "AMD_LOG_LEVEL": "1"}

_logger = logging.getLogger(__name__)


class WorkerFailed(Exception):
    """A task returned no result. `details` is an excerpt of `log`."""

    def __init__(self, message: str, log: str) -> None:
        super().__init__(message)
        self.details = truncate_log(log)
        self.gpu_fault = find_gpu_fault(log)


class WorkerRaised(WorkerFailed):
    """The task raised an exception. `details` is its traceback."""


class WorkerDied(WorkerFailed):
    """The process ended. `details` is an excerpt of its output."""

    def __init__(self, returncode: int | None, log: str) -> None:
        super().__init__(describe_exit("the worker", returncode), log)
        self.returncode = returncode


class WorkerTimedOut(WorkerFailed):
    """The worker sent nothing within the timeout. `details` is an excerpt of its output."""


class PoolClosed(Exception):
    """The pool was closed before the work was done."""


class NoWorkerSlot(Exception):
    """The slots of every requested label have been removed."""


class Worker:
    """One process, used by one thread at a time. Any thread may kill it."""

    def __init__(self) -> None:
        self.open_devices: set[Hashable] = set()
        """Maintained by the caller."""
        self.is_in_call: bool | None = None
        """The last `CallState` of the current task; None if it has sent none."""
        self.running_dispatch: str | None = None
        self.finished_dispatches: list[DispatchResult] = []
        """With `running_dispatch`, what the current task's `DispatchState` messages have said."""
        self._pending_count = 0
        self._killed = False
        self._log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        fcntl.fcntl(self._log, fcntl.F_SETFL, os.O_APPEND)  # It is truncated between tasks.
        self._connection, child_connection = Pipe()
        environment = _MALLOC_ENVIRONMENT | _GPU_FAULT_ENVIRONMENT | os.environ
        environment |= _SINGLE_THREAD_ENVIRONMENT | {
            "PYTHONPATH": os.pathsep.join(map(str, sys.path))
        }
        descriptor = str(child_connection.fileno())
        command = [sys.executable, "-P", "-m", "mmacheck.runtime.serve", descriptor]
        _logger.info(shlex.join(command))
        with child_connection:
            self._process = subprocess.Popen(
                command,
                env=environment,
                stdin=subprocess.PIPE,  # The worker lives as long as this stays open.
                stdout=self._log,
                stderr=self._log,
                pass_fds=[child_connection.fileno()],
                start_new_session=True,  # Ctrl-C is for the parent alone.
            )

    @property
    def is_alive(self) -> bool:
        return not self._killed and self._process.poll() is None

    def submit_task(self, task: Callable[[], object]) -> None:
        """Start a small task. The next `call` waits for it and discards its result."""
        self._pending_count += 1
        with suppress(ConnectionError):  # `call` reports a worker that has died.
            self._connection.send(task)

    def call[T](
        self,
        task: Callable[[], T],
        *,
        timeout: float,
        on_progress: Callable[..., None] = lambda *_: None,
    ) -> T:
        """Return what `task` returns in the worker, or raise `WorkerFailed`.

        The task is pickled: a function of a module, or a `partial` of one.
        """
        self.is_in_call, self.running_dispatch, self.finished_dispatches = None, None, []
        # Sending a large task blocks if the worker is stopped.
        watchdog = threading.Timer(min(timeout + _EXIT_SECONDS, _MAX_WAIT_SECONDS), self.kill)
        watchdog.daemon = True
        watchdog.start()
        self.submit_task(task)
        watchdog.cancel()
        while self._pending_count:
            message = self._receive_message(timeout)
            if isinstance(message, Heartbeat):
                timeout = message.seconds
                if message.progress:
                    on_progress(*message.progress[:2], "workgroups", *message.progress[2:])
            elif isinstance(message, StepProgress):
                on_progress(*message)
            elif isinstance(message, CallState):
                self.is_in_call = message.is_in_call
            elif isinstance(message, DispatchState):
                self.running_dispatch = message.running
                self.finished_dispatches += message.finished
            else:
                reply = message
                self._pending_count -= 1
        self._log.truncate(0)
        if reply.traceback:
            raise WorkerRaised(reply.traceback.splitlines()[-1], reply.traceback)
        return cast(T, reply.value)

    def _receive_message(self, timeout: float) -> Message:
        deadline = time.monotonic() + timeout
        while self._killed or not self._connection.poll(min(deadline - time.monotonic(), 1)):
            # Some versions of ROCm report a fault and then hang, whatever their settings.
            if self._killed or time.monotonic() >= deadline or find_gpu_fault(self._read_log()):
                self.kill()
                raise WorkerTimedOut(f"no reply in {timeout:g} s", self._read_log())
        try:
            message: Message = self._connection.recv()
        except EOFError, ConnectionError:
            raise WorkerDied(self._wait_for_exit(), self._read_log()) from None
        return message

    @property
    def resident_bytes(self) -> int:
        """The resident set size; 0 after the process has ended."""
        with suppress(OSError):
            pages = Path(f"/proc/{self._process.pid}/statm").read_text().split()[1]
            return int(pages) * mmap.PAGESIZE
        return 0

    def kill(self) -> None:
        """End the process without waiting for it."""
        self._killed = True
        self._process.kill()

    def close(self) -> None:
        """End the process and its children, and close its files."""
        self.kill()
        assert self._process.stdin
        for file in (self._process.stdin, self._connection, self._log):
            file.close()
        self._wait_for_exit()

    def _wait_for_exit(self) -> int | None:
        # A process that is stuck in a GPU driver can outlast SIGKILL.
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS)
        return self._process.returncode

    def _read_log(self) -> str:
        # The worker shares the file's offset, so this must not seek.
        descriptor = self._log.fileno()
        start = max(0, os.fstat(descriptor).st_size - _MAX_LOG_BYTES)
        return os.pread(descriptor, _MAX_LOG_BYTES, start).decode(errors="replace")


type _Slot = tuple[Hashable, Worker | None]


class WorkerPool:
    """Lends workers to threads. Each slot holds one worker, which starts when first needed.

    A slot has a label, such as the GPU that its worker drives. Labels need not be unique.
    """

    def __init__(self) -> None:
        self._free_slots: list[_Slot] = []
        self._busy_workers: set[Worker] = set()
        self._removed_labels: set[Hashable] = set()
        self._changed = threading.Condition()
        self.is_closed = False

    def add_slots(self, labels: Iterable[Hashable]) -> None:
        """Add an empty slot for each of `labels`."""
        with self._changed:
            if not self.is_closed:
                self._free_slots += [(label, None) for label in labels]
            self._changed.notify_all()

    def remove_slots(self, label: Hashable) -> None:
        """Remove `label` permanently. A thread that has no other label gets `NoWorkerSlot`."""
        with self._changed:
            self._removed_labels.add(label)
            self._changed.notify_all()

    def start_workers(self, label: Hashable, task: Callable[[], object], max_workers: int) -> None:
        """Fill up to `max_workers` slots of `label`, and submit `task` to each new worker."""
        with self._changed:
            slots = [index for index, slot in enumerate(self._free_slots) if slot[0] == label]
            running = sum(self._free_slots[index][1] is not None for index in slots)
            empty = [index for index in slots if self._free_slots[index][1] is None]
            for index in empty[: max(0, max_workers - running)]:
                worker = Worker()
                self._free_slots[index] = label, worker
                worker.submit_task(task)

    @contextmanager
    def borrow_worker(self, labels: Collection[Hashable]) -> Iterator[tuple[Any, Worker]]:
        """Wait for a slot with one of `labels`. A worker that the block kills is replaced."""
        label, worker = self._acquire_worker(labels)
        try:
            yield label, worker
        except BaseException as error:
            worker.kill()
            if self.is_closed and isinstance(error, WorkerFailed):
                raise PoolClosed from None
            raise
        finally:
            self._release_worker(label, worker)

    def close(self) -> None:
        """Kill every worker. Threads that use or wait for one get `PoolClosed`."""
        with self._changed:
            self.is_closed = True
            idle = [worker for _, worker in self._free_slots if worker]
            self._free_slots.clear()
            for worker in (*idle, *self._busy_workers):
                worker.kill()
            self._changed.notify_all()
        for worker in idle:
            worker.close()

    def _acquire_worker(self, labels: Collection[Hashable]) -> tuple[Hashable, Worker]:
        with self._changed:
            while not (slots := self._find_free_slots(labels)):
                if self.is_closed:
                    raise PoolClosed
                if self._removed_labels.issuperset(labels):
                    raise NoWorkerSlot
                self._changed.wait()
            # Take the least recently used worker, and start a new one only if all are busy.
            slot = label, worker = min(slots, key=lambda slot: slot[1] is None)
            if worker and not worker.is_alive:
                worker.close()
                worker = None
            worker = worker or Worker()
            self._free_slots.remove(slot)
            self._busy_workers.add(worker)
            return label, worker

    def _find_free_slots(self, labels: Collection[Hashable]) -> list[_Slot]:
        usable = set(labels) - self._removed_labels
        return [slot for slot in self._free_slots if slot[0] in usable]

    def _release_worker(self, label: Hashable, worker: Worker) -> None:
        with self._changed:
            self._busy_workers.remove(worker)
            if is_alive := worker.is_alive:
                self._free_slots.append((label, worker))
            elif not self.is_closed:
                self._free_slots.append((label, None))
            self._changed.notify_all()
        if not is_alive:
            worker.close()
