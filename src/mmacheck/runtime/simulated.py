"""A worker's simulator: a process of its own, which IREE's HIP driver reaches through the shim."""

import os
import selectors
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from multiprocessing.connection import Connection, Pipe
from pathlib import Path

from mmacheck.amdgpu.linker import create_memory_file
from mmacheck.model import Program, Status
from mmacheck.runtime.devices import HIP_LIBRARY_VARIABLE
from mmacheck.runtime.session import POISON_BYTE, Call, CallFailed, CallResult, Session
from mmacheck.sim import DeadlineExceeded, HazardKind, Trap, Unsupported
from mmacheck.sim.hip import Activity, HipRejection, HipServer
from mmacheck.sim.settings import LaunchSettings

_ERRORS: dict[type[Exception], tuple[Status, str]] = {
    Unsupported: (Status.UNSUPPORTED, "not simulated: {}"),
    DeadlineExceeded: (Status.TIMEOUT, "the simulation ran past the time limit: {}"),
    HipRejection: (Status.RUNTIME_ERROR, "HIP refuses {}"),
    Trap: (Status.RUNTIME_ERROR, "{}"),
}


class SimulatorProcess:
    """Serves the HIP drivers that this process and its children create from now on.

    It is killed when the thread that created it ends. If it dies first, this process exits with
    `os.EX_UNAVAILABLE`, as the shim does.
    """

    def __init__(self, lld: Path, chips: Sequence[str]) -> None:
        server = HipServer(lld, chips)
        self.library_descriptor = create_memory_file(server.library)
        """A child needs it to load the shim."""
        os.environ[HIP_LIBRARY_VARIABLE] = f"file:/proc/self/fd/{self.library_descriptor}"
        self._control, child_control = Pipe()
        with child_control, server.listener:
            self.pid = server.fork_process(partial(_serve_clients, server, child_control))

    @contextmanager
    def record_activity(self, settings: LaunchSettings | None) -> Iterator[Activity]:
        """Launch the block's kernels with `settings`; the yielded value is filled in at its end.

        The first error of a HIP function is raised in place of whatever the driver made of it.
        """
        activity = Activity()
        self._exchange_settings(settings)
        try:
            yield activity
        finally:
            vars(activity).update(vars(self._exchange_settings(None)))
            if activity.error:
                raise convert_simulator_error(activity.error)

    def _exchange_settings(self, settings: LaunchSettings | None) -> Activity:
        """Set `settings`, and return the activity under the previous ones."""
        try:
            self._control.send(settings)
            activity: Activity = self._control.recv()
        except EOFError, ConnectionError:
            raise SystemExit(os.EX_UNAVAILABLE) from None
        return activity


start_simulator = cache(SimulatorProcess)
"""A process can load one shim, so all its sessions share one simulator."""


class SimulatedSession(Session):
    """A session of IREE's HIP driver on `simulator`, which runs any chip's code."""

    def __init__(self, simulator: SimulatorProcess, open_session: Callable[[], Session]) -> None:
        self._simulator = simulator
        with simulator.record_activity(None):
            self._session = open_session()
        self.batch_size = self._session.batch_size

    def run_calls(
        self, vmfb: Path, calls: Sequence[Call], simulation: LaunchSettings
    ) -> list[CallResult]:
        """Each result has the hazards and launch count of all `calls`, and the first's profiles."""
        try:
            results = self._simulate_calls(vmfb, calls, simulation)
        except CallFailed as failure:
            if not (simulation.checks_barriers and failure.outcome.is_load_failure):
                raise
            # This raises if the module does not load by itself either.
            self._simulate_calls(vmfb, calls, simulation._replace(checks_barriers=False))
            message = (
                "mmacheck cannot check barriers: its marker module does not load on this runtime, "
                f"whose HAL ABI may have changed; upgrade mmacheck. IREE's error: {failure}"
            )
            raise CallFailed(Status.UNSUPPORTED, message, failure.outcome.details) from None
        if HazardKind.MISSING_BARRIER in results[0].hazards.values():
            return self._simulate_calls(vmfb, calls, simulation._replace(records_all_loads=True))
        return results

    def _simulate_calls(
        self, vmfb: Path, calls: Sequence[Call], simulation: LaunchSettings
    ) -> list[CallResult]:
        with self._simulator.record_activity(simulation) as activity:
            results = self._session.run_calls(vmfb, calls, simulation)
        hazards = {str(hazard): str(hazard.kind) for hazard in activity.hazards}
        # Calls that share a batch are of a generated program, so each makes the same launches.
        profiles = activity.profiles[: len(activity.profiles) // len(calls)]
        transfer_bytes = _count_transfer_bytes(activity) // len(calls)
        return [
            replace(
                result,
                hazards=hazards,
                launch_count=activity.launch_count,
                profiles=profiles,
                transfer_bytes=transfer_bytes,
            )
            for result in results
        ]

    def run_without_data(
        self, vmfb: Path, program: Program, simulation: LaunchSettings
    ) -> CallResult:
        with self._simulator.record_activity(simulation) as activity:
            self._session.run_without_data(vmfb, program, simulation)
        return CallResult(
            [],
            launch_count=activity.launch_count,
            profiles=activity.profiles,
            transfer_bytes=_count_transfer_bytes(activity),
        )


def _count_transfer_bytes(activity: Activity) -> int:
    """Return `CallResult.transfer_bytes`. The debug allocator's fills are not the program's."""
    filled_bytes = activity.filled_bytes.total() - activity.filled_bytes[POISON_BYTE]
    return 2 * activity.copied_bytes + filled_bytes


def convert_simulator_error(error: Exception) -> Exception:
    """Return the `CallFailed` for `error`; or `error` itself, if it is a bug of the simulator."""
    for kind, (status, message) in _ERRORS.items():
        if isinstance(error, kind):
            return CallFailed(status, message.format(error))
    return error


def _serve_clients(server: HipServer, control: Connection) -> None:
    """Serve every client in turn, and answer each `LaunchSettings` on `control`."""
    settings, activity = None, Activity()
    selector = selectors.PollSelector()
    selector.register(control, selectors.EVENT_READ)
    selector.register(server.listener, selectors.EVENT_READ)
    while True:
        for key, _ in selector.select():
            if key.fileobj is server.listener:
                if runtime := server.accept_client():
                    selector.register(runtime.client.connection, selectors.EVENT_READ, runtime)
            elif key.fileobj is control:
                settings = control.recv()
                control.send(activity)
                activity = Activity()
            else:
                try:
                    key.data.client.send_status(key.data.serve_request(settings, activity))
                except ConnectionError:
                    selector.unregister(key.fileobj)
                    key.data.close()
