"""The public API for users' tests: the `cases` decorator and the `matmul` argument."""

import os
from collections.abc import Sequence
from typing import Protocol

import pytest

lazy from mmacheck.engine.artifacts import Artifacts
lazy from mmacheck.model import Case, Kernel, Result
lazy from mmacheck.suite import SuiteCase

ARGUMENT = "matmul"
CASES_MARK = "mmacheck_cases"
COLUMN_PROPERTY = "mmacheck"


def cases(
    *suites: str | os.PathLike[str],
    targets: str | Sequence[str] = (),
    keyword: str = "",
    function: str | None = None,
    inputs: str | Sequence[str] = (),
    parameters: str | Sequence[str] = (),
    expected_outputs: str | Sequence[str] = (),
) -> pytest.MarkDecorator:
    """Run a test once for each case, which it gets as its argument `matmul`.

    A suite is a path, the name of a bundled suite, a case id or a program file. The rest mean
    what `--target`, `-k`, `--function`, `--input`, `--parameters` and `--expected-output` do.
    """
    mark: pytest.MarkDecorator = getattr(pytest.mark, CASES_MARK)
    options = {
        "targets": targets,
        "inputs": inputs,
        "parameters": parameters,
        "expected_outputs": expected_outputs,
    }
    lists = {name: [each] if isinstance(each, str) else each for name, each in options.items()}
    names = [os.fspath(suite) for suite in suites]
    return mark.with_args(names, keyword=keyword, function=function, **lists)


class CaseRunner(Protocol):
    """The session services that `Matmul` uses."""

    def get_result(self, suite_case: SuiteCase) -> Result: ...

    def get_timed_result(self, suite_case: SuiteCase) -> Result: ...

    def apply_verdict(self, result: Result, *, must_run: bool = True) -> Result: ...

    def build_artifacts(self, case: Case) -> Artifacts: ...


class Matmul:
    """One case in a test. It is compiled when the test first requests a result."""

    def __init__(self, suite_case: SuiteCase, runner: CaseRunner) -> None:
        self.suite_case = suite_case
        self._runner = runner

    def __repr__(self) -> str:
        return f"<Matmul {self.case.id}>"

    @property
    def case(self) -> Case:
        return self.suite_case.case

    def run(self) -> Result:
        """Return the result of the case, whatever its verdict. A case runs once per session."""
        return self._runner.get_result(self.suite_case)

    def check(self) -> Result:
        """Return the result if the case passed; otherwise fail, xfail or skip the test."""
        __tracebackhide__ = True
        return self._runner.apply_verdict(self.run())

    def compiled(self) -> Result:
        """Like `check`, but accept a case that compiled and did not run."""
        __tracebackhide__ = True
        return self._runner.apply_verdict(self.run(), must_run=False)

    @property
    def kernels(self) -> tuple[Kernel, ...]:
        """The kernels in dispatch order. Fails the test if there are none."""
        __tracebackhide__ = True
        return self._require_nonempty(self.compiled().kernels, "GPU kernel")

    @property
    def disassembly(self) -> str:
        __tracebackhide__ = True
        self.compiled()
        return self._require_nonempty(
            self._runner.build_artifacts(self.case).disassembly, "disassembly"
        )

    @property
    def configured_ir(self) -> str:
        """The configured dispatches at the start of code generation."""
        __tracebackhide__ = True
        self.compiled()
        return self._require_nonempty(
            self._runner.build_artifacts(self.case).configured_ir, "configured IR"
        )

    def get_metric(self, name: str) -> float:
        """Return the metric `name` of the case, or its total over the kernels.

        Fails the test if the metric was not measured, as counters are not without the simulator.
        The first request for `time_us` or a part of it times the case, as `bench` does.
        """
        __tracebackhide__ = True
        result = self.compiled()
        if name.partition(".")[0] == "time_us":
            timed = self._runner.get_timed_result(self.suite_case)
            result = self._runner.apply_verdict(timed, must_run=False)
        if (value := result.get_metric(name)) is None:
            measured = ", ".join(sorted(result.all_metrics)) or "none"
            pytest.fail(
                f"mmacheck: {self.case.id} has no metric {name!r}; it has {measured}", False
            )
        return value

    def _require_nonempty[T](self, value: T, what: str) -> T:
        __tracebackhide__ = True
        if not value:
            pytest.fail(f"mmacheck: {self.case.id} has no {what}; choose a GPU target", False)
        return value
