"""Runs a user's command with the simulator as its HIP device."""

import ctypes
import logging
import os
import select
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from multiprocessing import RawValue
from pathlib import Path

from mmacheck.runtime.devices import HIP_LIBRARY_VARIABLE
from mmacheck.runtime.messages import describe_exit
from mmacheck.runtime.session import CallFailed
from mmacheck.runtime.simulated import convert_simulator_error
from mmacheck.sim.hip import Activity, HipRuntime, HipServer
from mmacheck.sim.settings import LaunchSettings

_POLL_SECONDS = 0.05
_SIGNAL_EXIT_BASE = 128

_logger = logging.getLogger(__name__)


def run_simulated_command(command: Sequence[str], chip: str, lld: Path, cores: int) -> int:
    """Run `command`, and return 1 if the simulator reported a failure, or else its exit status.

    Each process that uses HIP gets a simulator process of its own, with one GPU of `chip`.
    """
    server = _CommandServer(lld, LaunchSettings(chip, lambda *_: True, cores))
    # A real file, since the command's children need not inherit our descriptors.
    with tempfile.TemporaryDirectory(prefix="mmacheck-") as directory:
        library = Path(directory, "libamdhip64.so")
        library.write_bytes(server.library)
        _logger.info(shlex.join(command))
        environment = os.environ | {HIP_LIBRARY_VARIABLE: f"file:{library}"}
        with subprocess.Popen(command, env=environment, close_fds=False) as process:
            try:
                server.serve_until_exit(process)
            finally:
                process.terminate()
    if server.has_failed.value:
        return 1
    if not server.has_launched.value:
        _print_message(f"warning: {command[0]} launched no kernel on the simulated {chip}")
    if process.returncode < 0:
        _print_message(describe_exit(command[0], process.returncode))
        return _SIGNAL_EXIT_BASE - process.returncode
    return process.returncode


class _CommandServer(HipServer):
    """Forks for each client. The flags are in memory that it shares with its forks."""

    def __init__(self, lld: Path, settings: LaunchSettings) -> None:
        super().__init__(lld, [settings.chip])
        self._settings = settings
        self.has_failed, self.has_launched = RawValue(ctypes.c_bool), RawValue(ctypes.c_bool)

    def serve_until_exit(self, process: subprocess.Popen[bytes]) -> None:
        children: list[int] = []
        while process.poll() is None:
            is_ready = select.select([self.listener], [], [], _POLL_SECONDS)[0]
            if is_ready and (runtime := self.accept_client()):
                children.append(self.fork_process(partial(self._serve_client, runtime)))
                runtime.close()
            children = [pid for pid in children if not self._reap_child(pid)]
        # A child outlives its client only briefly, unless the command left a process running.
        for pid in children:
            os.kill(pid, signal.SIGTERM)
            self._reap_child(pid, options=0)

    def _reap_child(self, pid: int, options: int = os.WNOHANG) -> bool:
        """Return whether the simulator process `pid` has ended, and report it if it crashed."""
        reaped, status = os.waitpid(pid, options)
        returncode = os.waitstatus_to_exitcode(status)
        if returncode and (options or returncode != -signal.SIGTERM):
            self._report_failure(describe_exit("the simulator", returncode))
        return bool(reaped)

    def _serve_client(self, runtime: HipRuntime) -> None:
        """Serve `runtime` until its client exits or an error occurs, which ends the client too."""
        self.listener.close()
        reported: set[str] = set()

        def report_activity(activity: Activity) -> None:
            if activity.launch_count:
                self.has_launched.value = True
            for hazard in map(str, activity.hazards):
                if hazard not in reported:
                    reported.add(hazard)
                    self._report_failure(f"hazard: {hazard}")
            if activity.error:
                error = convert_simulator_error(activity.error)
                if not isinstance(error, CallFailed):
                    raise error
                self._report_failure(f"{error.outcome.status}: {error}")
                raise ConnectionAbortedError

        with suppress(ConnectionError):
            while True:
                activity = Activity()
                status = runtime.serve_request(self._settings, activity)
                report_activity(activity)  # Before the client can exit.
                runtime.client.send_status(status)

    def _report_failure(self, message: str) -> None:
        self.has_failed.value = True
        _print_message(message)


def _print_message(message: str) -> None:
    print(f"mmacheck: {message}", file=sys.stderr, flush=True)
