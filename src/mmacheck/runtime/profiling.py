"""Turns the simulator's launch profiles into the metrics of an outcome."""

from collections.abc import Sequence
from dataclasses import replace

from mmacheck.model import KernelMetrics, Outcome
from mmacheck.runtime.jobs import COSTLIEST_LISTING, COUNTS_LISTING, Job
from mmacheck.runtime.session import CallResult
from mmacheck.sim.metrics import LaunchProfile, format_listing, group_by_kernel, summarize_kernel
from mmacheck.sim.timing import summarize_call


def add_metrics(outcome: Outcome, job: Job, call: CallResult) -> Outcome:
    """Return `outcome` with the metrics of `call`, a simulated call of `job`."""
    program, kernels = job.program, group_by_kernel(call.profiles)
    metrics = {name: KernelMetrics(*summarize_kernel(each)) for name, each in kernels.items()}
    outcome = replace(outcome, kernel_metrics=outcome.kernel_metrics | metrics)
    argument_bytes = sum(buffer.nbytes for buffer in program.arguments)
    result_bytes = sum(buffer.nbytes for buffer in program.results)
    # Other programs may read only part of an argument, or return one as it is.
    required_bytes = argument_bytes * job.case.is_plain + result_bytes * job.case.is_generated
    buffer_bytes = argument_bytes + result_bytes
    return outcome.with_metrics({"transfer_bytes": call.transfer_bytes}).with_metrics(
        *summarize_call(call.profiles, required_bytes, buffer_bytes, call.transfer_bytes)
    )


def write_listings(job: Job, launches: Sequence[LaunchProfile]) -> None:
    """Write the annotated disassembly of `launches` into `job.dump_directory`, if it has one."""
    if job.dump_directory:
        listings = [format_listing(each) for each in group_by_kernel(launches).values()]
        for index, name in enumerate((COSTLIEST_LISTING, COUNTS_LISTING)):
            (job.dump_directory / name).write_text("\n".join(pair[index] for pair in listings))
