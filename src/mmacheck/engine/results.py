"""Turning a case's build and outcome into its `Result`."""

import re
from dataclasses import replace

from mmacheck.engine import applicability
from mmacheck.engine.build import CaseBuild
from mmacheck.engine.expectations import apply_expectations
from mmacheck.engine.plan import CasePlan
from mmacheck.model import (
    Backend,
    DispatchResult,
    FailureCause,
    FailureStage,
    Kernel,
    Outcome,
    Result,
    Signature,
    Status,
    Verdict,
)
from mmacheck.model.signature import format_matrix_origin
from mmacheck.suite import SuiteCase, compute_verdict
from mmacheck.suite.known_failures import explain_unmatched
from mmacheck.toolchain import Toolchain
from mmacheck.toolchain.compiler import SOURCE
from mmacheck.toolchain.runtimes import DRIVERS

_MATRIX_FAMILY = re.compile(r"mfma_scale|smfmac|mfma|swmmac|wmma|mma\.sync")
_DISPATCH_NAME = re.compile(r"([\w$]+?_dispatch_\d+)([\w$]*)")
_KERNEL_NAME_PREFIX = re.compile(r"\b\w+?(?=_dispatch_\d)")


def make_result(suite_case: SuiteCase, outcome: Outcome, toolchain: Toolchain) -> Result:
    known, release = suite_case.known_failures, toolchain.release
    verdict, reason = compute_verdict(outcome, known, release)
    hint = explain_unmatched(outcome, known, release) if verdict is Verdict.FAIL else ""
    return Result(
        suite_case.case, outcome, verdict, known_failure=reason, suite=suite_case.suite, hint=hint
    )


def make_compile_result(build: CaseBuild, toolchain: Toolchain) -> Result | None:
    """Return the result of a case that will not run, or None if it is to be run."""
    plan = build.plan
    is_compiled = not build.failure or build.failure.outcome.status is Status.UNSUPPORTED
    if plan.program.unsupported and is_compiled:
        outcome = Outcome(Status.UNSUPPORTED, plan.program.unsupported, FailureStage.RUNTIME)
    elif build.failure:
        outcome = build.failure.outcome
        if outcome.stage is not FailureStage.ISA and not outcome.together:
            outcome = applicability.classify_compile_failure(
                build.failure, plan.case, plan.flags, toolchain
            )
            outcome = outcome if plan.case.is_generated else _annotate_dispatch(outcome)
    elif isinstance(plan.placement, Outcome):
        outcome = plan.placement
    else:
        return None
    return _complete_result(build, outcome, toolchain, 0.0)


def make_run_result(
    build: CaseBuild, outcome: Outcome, toolchain: Toolchain, seconds: float
) -> Result:
    if outcome.status is Status.MISMATCH and outcome.cause != FailureCause.WRONG_PHASE:
        outcome = _annotate_origin(outcome, build.kernels)
    if toolchain.choice:
        outcome = _annotate_runtime(outcome, toolchain, build.plan.case.target.backend)
    return _complete_result(build, outcome, toolchain, seconds)


def _annotate_dispatch(outcome: Outcome) -> Outcome:
    """Name the dispatch that the log of a compile failure mentions, keeping its signature."""
    names = _DISPATCH_NAME.findall(f"{outcome.message}\n{outcome.details}")
    if not names or not outcome.status.is_failure:
        return outcome
    executable = names[0][0]
    name = max((each + suffix for each, suffix in names if each == executable), key=len)
    message = outcome.message if executable in outcome.message else f"{outcome.message}, in {name}"
    return replace(
        outcome,
        message=message,
        cause=Signature.from_outcome(outcome).cause,
        dispatches=(DispatchResult(name, outcome.status, outcome.message),),
    )


def _annotate_runtime(outcome: Outcome, toolchain: Toolchain, backend: Backend) -> Outcome:
    """Record which runtime ran the case, and explain a runtime error of the fallback."""
    runtime = toolchain.select_runtime(backend)
    if not runtime.is_installed:
        return replace(outcome, runtime=runtime.version)
    if outcome.status is Status.RUNTIME_ERROR:
        driver = DRIVERS[backend]
        note = (
            f"{toolchain.choice} has no iree-run-module with the {driver} driver, so the installed "
            f"runtime {runtime.version} ran the case; if it is incompatible with the compiler, "
            f"build iree-run-module with -DIREE_HAL_DRIVER_{driver.upper().replace('-', '_')}=ON"
        )
        outcome = replace(outcome, details=f"{note}\n{outcome.details}")
    return replace(outcome, runtime=f"installed {runtime.version}")


def _complete_result(
    build: CaseBuild, outcome: Outcome, toolchain: Toolchain, seconds: float
) -> Result:
    plan = build.plan
    if outcome.status.is_failure:
        message, details = (
            _localize_names(text, plan) for text in (outcome.message, outcome.details)
        )
        outcome = replace(outcome, message=message, details=details)
    kernels = tuple(
        replace(_attach_metrics(kernel, outcome), name=_localize_names(kernel.name, plan))
        for kernel in build.kernels
    )
    outcome = replace(outcome, kernel_metrics={})
    if build.cpu_seconds:
        outcome = outcome.with_metrics({"compile_cpu_seconds": round(build.cpu_seconds, 3)})
    outcome = apply_expectations(Result(plan.case, outcome, Verdict.PASS, kernels))
    result = make_result(plan.suite_case, outcome, toolchain)
    return replace(result, kernels=kernels, seconds=build.seconds + seconds)


def _attach_metrics(kernel: Kernel, outcome: Outcome) -> Kernel:
    """Return `kernel` with the measurements that `outcome` holds under its symbol name."""
    if (measured := outcome.kernel_metrics.get(kernel.name)) is None:
        return kernel
    return replace(
        kernel,
        metrics=kernel.metrics | measured.metrics,
        metric_notes=kernel.metric_notes | measured.notes,
    )


def _localize_names(text: str, plan: CasePlan) -> str:
    """Use the case's own names in `text`: a merged dispatch is named after any of its callers."""
    program = plan.program
    if program.source:
        return text.replace(f"{SOURCE}:", f"{program.source}:")
    return _KERNEL_NAME_PREFIX.sub(program.entry, text) if "_dispatch_" in text else text


def _annotate_origin(outcome: Outcome, kernels: tuple[Kernel, ...]) -> Outcome:
    mnemonics = " ".join(name for kernel in kernels for name in kernel.matrix_instructions)
    outcome = replace(
        outcome, matrix_families=tuple(sorted(set(_MATRIX_FAMILY.findall(mnemonics))))
    )
    # Known failures match substrings across clauses, so the origin must remain the second one.
    clauses = outcome.message.split("; ", 1)
    clauses.insert(1, format_matrix_origin(outcome))
    return replace(outcome, message="; ".join(clauses))
