"""The engine of a pytest session. It runs cases in rounds while pytest requests them singly."""

import re
import warnings
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest

from mmacheck.engine import Engine, Selection
from mmacheck.engine.artifacts import Artifacts
from mmacheck.model import (
    Case,
    DeviceMode,
    Options,
    Result,
    Status,
    Target,
    UsageError,
    Verdict,
    count_cores,
)
from mmacheck.pytest_plugin import session_notes
from mmacheck.pytest_plugin.api import ARGUMENT, COLUMN_PROPERTY, Matmul
from mmacheck.pytest_plugin.distribution import XdistWorkerSetup, plan_batches
from mmacheck.report.text import format_failure_report, format_headline, get_summary_column
from mmacheck.suite import Shard, SuiteCase, filter_cases, parse_compiler_flag, parse_targets
from mmacheck.toolchain import find_toolchain
lazy from mmacheck.engine.benchmark import Benchmark

# Without xdist, cases go to the engine in rounds. Long rounds leave fewer cores idle at their
# ends; short ones report sooner, and waste less when `-x` stops the run.
_ROUND_PER_JOB = 48
_SHORT_ROUND_PER_JOB = 12
_NAME = "mmacheck-runner"


class SuiteItem(pytest.Item):
    """The test of one case of a suite file."""

    def __init__(self, *, matmul: Matmul, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.matmul = matmul

    def runtest(self) -> None:
        self.matmul.check()

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


class SessionRunner:
    """A plugin that is registered only in sessions that collect a case."""

    @staticmethod
    def from_config(config: pytest.Config) -> SessionRunner:
        runner: SessionRunner | None = config.pluginmanager.get_plugin(_NAME)
        if runner is None:
            runner = SessionRunner(config)
            config.pluginmanager.register(runner, _NAME)
        return runner

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._setup = XdistWorkerSetup.from_config(config)
        self._shard = Shard.parse(config.option.mmacheck_shard)
        self.toolchain = find_toolchain(
            config.option.mmacheck_iree, config.option.mmacheck_find_links
        )
        self.collected: list[SuiteCase] = []
        self._engine = Engine(self.toolchain, _build_options(config.option, self._setup))
        self._stack = ExitStack()
        self._item: pytest.Item  # The test that is running.
        self._rounds: dict[pytest.Item, list[SuiteCase]] = {}
        self._pending: dict[SuiteCase, Iterator[tuple[SuiteCase, Result]]] = {}
        self._results: dict[SuiteCase, Result] = {}
        self._timed_results: dict[SuiteCase, Result] = {}
        self._gpu_sharing_warning = ""
        self._usage_error: Exception | None = None

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        """Shard what `--mmacheck-target`, `-k` and `-m` have left, as `mmacheck run` does."""
        suite_cases = _map_items_to_cases(items)
        requested = self._get_requested_targets()
        distinct = {e.case.id: e for e in suite_cases.values() if e.case.target in requested}
        kept = {
            suite_case.case.id for suite_case in self._shard.select_cases(list(distinct.values()))
        }
        if others := {item: None for item, each in suite_cases.items() if each.case.id not in kept}:
            self._config.hook.pytest_deselected(items=list(others))
            items[:] = [item for item in items if item not in others]

    def _get_requested_targets(self) -> set[Target]:
        """Return the targets selected by `--mmacheck-target`; reject unused options."""
        options, chosen = self._config.option, self.collected
        try:
            has_program = any(each.case.source_path for each in chosen)
            if chosen and (options.mmacheck_function or options.mmacheck_input) and not has_program:
                raise UsageError("--function and --input are for an .mlir file; name one")
            chosen = chosen and filter_cases(chosen, parse_targets(options.mmacheck_target), "")
        except UsageError as error:
            self._reject_request(error)
        return {each.case.target for each in chosen}

    def _reject_request(self, error: Exception) -> None:
        if self._setup is None:
            raise pytest.UsageError(format_usage_error(error)) from None
        # xdist reports a failed test more clearly than a failed worker.
        self._record_usage_error(error)

    def _record_usage_error(self, error: Exception) -> None:
        self._usage_error = error
        session_notes.get_notes(self._config)["usage_errors"].append(
            format_usage_error(error).removeprefix("mmacheck: ")
        )

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        suite_cases = _map_items_to_cases(session.items)
        if self._config.option.collectonly or not suite_cases:
            return
        for tests in self._plan_rounds(session.items, list(suite_cases)):
            members = [suite_cases[item] for item in tests if item in suite_cases]
            self._rounds |= dict.fromkeys(tests, members)
        selected = list(suite_cases.values())
        try:
            engine = self._stack.enter_context(self._engine)
            engine.require_hardware(selected)
            engine.run(selected)  # Validates the request; compiles nothing until it is iterated.
            self._gpu_sharing_warning = self._describe_gpu_sharing(selected)
        except (UsageError, OSError) as error:
            self._reject_request(error)

    def _plan_rounds(
        self, items: list[pytest.Item], case_items: list[pytest.Item]
    ) -> list[list[pytest.Item]]:
        """Partition the tests into rounds whose cases are submitted to the engine together."""
        if setup := self._setup:
            planned = plan_batches([i.nodeid for i in items], setup.worker_count, setup.batch_size)
            return [[items[index] for index in batch] for batch in planned]
        per_job = _SHORT_ROUND_PER_JOB if self._config.option.maxfail else _ROUND_PER_JOB
        size = per_job * self._engine.options.jobs
        return [case_items[start : start + size] for start in range(0, len(case_items), size)]

    def _describe_gpu_sharing(self, suite_cases: Sequence[SuiteCase]) -> str:
        workers = self._setup.gpu_sharing_count if self._setup else 1
        if workers <= self._config.option.mmacheck_workers_per_gpu:
            return ""
        gpus = ", ".join(sorted(map(str, self._engine.find_gpus(suite_cases))))
        return gpus and (
            f"{workers} pytest workers share {gpus}. Without -n, cases spread over all cores and "
            f"have a GPU each; or allow it with --mmacheck-workers-per-gpu={workers}"
        )

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._item = item

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if isinstance(item, SuiteItem) and report.when == "call":
            # Otherwise the test that starts a round is charged for all of it.
            if result := self._results.get(item.matmul.suite_case):
                report.duration = result.seconds
            if isinstance(report.longrepr, tuple):  # A skip, which would point into this file.
                report.longrepr = (str(item.path), 1, report.longrepr[2])
        return report

    def pytest_unconfigure(self) -> None:
        self._stack.close()

    def get_result(self, suite_case: SuiteCase) -> Result:
        """Start the current test's round if necessary, and consume results up to `suite_case`."""
        if self._gpu_sharing_warning:
            warning, self._gpu_sharing_warning = self._gpu_sharing_warning, ""
            warnings.warn_explicit(warning, pytest.PytestWarning, "mmacheck", 0)
        try:
            if self._usage_error:
                raise self._usage_error
            if suite_case not in self._results and suite_case not in self._pending:
                self._start_round([suite_case, *self._rounds.get(self._item, ())])
            while suite_case not in self._results:
                finished, result = next(self._pending[suite_case])
                self._results[finished] = result
                del self._pending[finished]
                self._record_result(result)
        except BaseException as error:
            # Even another plugin's time limit ends the round, so its other cases start anew.
            self._pending.clear()
            if not isinstance(error, UsageError | OSError):
                raise
            self._record_usage_error(error)
            self._item.session.shouldfail = "mmacheck reported a usage error"
            raise pytest.fail.Exception(format_usage_error(error), pytrace=False) from None
        return self._results[suite_case]

    def get_timed_result(self, suite_case: SuiteCase) -> Result:
        """Return the result of `suite_case` with its `time_us`, if it passes on a real device."""
        if self._setup:
            pytest.fail("mmacheck: other workers would distort time_us; run without -n", False)
        if suite_case not in self._timed_results:
            for pending in list(self._pending):  # The rest of the round would compete with it.
                self.get_result(pending)
            try:
                with Benchmark(self._engine) as benchmark:
                    (self._timed_results[suite_case],) = benchmark.run([suite_case])
            except UsageError as error:
                raise pytest.fail.Exception(format_usage_error(error), pytrace=False) from None
        return self._timed_results[suite_case]

    def _record_result(self, result: Result) -> None:
        if result.status is Status.SKIPPED:
            session_notes.get_notes(self._config)["skipped"].append(result.outcome.message)
        else:
            session_notes.get_notes(self._config)["compiled"].append(result.case.id)

    def build_artifacts(self, case: Case) -> Artifacts:
        return self._engine.build_artifacts(case)

    def _start_round(self, suite_cases: Sequence[SuiteCase]) -> None:
        # Two suites may give one id different known failures; the second runs in a later round.
        by_id: dict[str, SuiteCase] = {}
        for suite_case in suite_cases:
            if suite_case not in self._results and suite_case not in self._pending:
                by_id.setdefault(suite_case.case.id, suite_case)
        results = self._engine.run(list(by_id.values()))
        stream = ((by_id[result.case.id], result) for result in results)
        self._pending |= dict.fromkeys(by_id.values(), stream)

    def apply_verdict(self, result: Result, *, must_run: bool = True) -> Result:
        """Return `result` if it passed; otherwise skip, xfail or fail the current test."""
        __tracebackhide__ = True
        properties = self._item.user_properties
        if (COLUMN_PROPERTY, get_summary_column(result)) not in properties:
            properties.append((COLUMN_PROPERTY, get_summary_column(result)))
        is_built = result.verdict is Verdict.SKIP and result.status is not Status.SKIPPED
        if result.verdict is Verdict.PASS or (is_built and not must_run):
            return result
        if result.verdict is Verdict.SKIP:
            pytest.skip(format_headline(result))
        if result.verdict is Verdict.XFAIL and not self._config.option.runxfail:
            # `pytest.xfail` would spend longer on a traceback than most cases take.
            raise pytest.xfail.Exception(format_headline(result), pytrace=False)
        strict = "[XPASS(strict)] " if result.verdict is Verdict.XPASS else ""
        report = format_failure_report(result, self._engine.build_header(Selection([])))
        pytest.fail(strict + report, pytrace=False)


def format_usage_error(error: Exception) -> str:
    """Format `error`, with program options spelt as their `--mmacheck-` equivalents."""
    return "mmacheck: " + re.sub(
        r"(?<!\S)--(target|function|input)\b(?!-)", r"--mmacheck-\1", str(error)
    )


def _build_options(options: Any, setup: XdistWorkerSetup | None) -> Options:
    jobs = options.mmacheck_jobs
    per_gpu = options.mmacheck_workers_per_gpu
    if setup and per_gpu > 1:
        per_gpu = max(1, per_gpu // setup.gpu_sharing_count)
    return Options(
        device=DeviceMode(options.mmacheck_device),
        jobs=(1 if setup else count_cores()) if jobs is None else jobs,
        timeout=options.mmacheck_timeout,
        use_cache=not options.mmacheck_no_cache,
        flags=tuple(map(parse_compiler_flag, options.mmacheck_flag)),
        workers_per_gpu=per_gpu,
    )


def _map_items_to_cases(items: Sequence[pytest.Item]) -> dict[pytest.Item, SuiteCase]:
    """Map each item of `items` that has a case to that case."""
    suite_cases = {}
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        matmul = item.matmul if isinstance(item, SuiteItem) else parameters.get(ARGUMENT)
        if isinstance(matmul, Matmul):
            suite_cases[item] = matmul.suite_case
    return suite_cases
