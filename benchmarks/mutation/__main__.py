"""Measure the share of planted faults that mmacheck reports, on the CPU.

    python benchmarks/mutation [--seed N] [--count N] [-j N]

A faulty build compiles each mutant in place of a bundled case or of one of programs/. The score
counts the mutants that `witness` shows to change a result, and the survivors are listed.
"""

import argparse
import itertools
import random
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from mutation_operators import OPERATORS, Operator
from witness import DTYPES, changes_result, parse_signature

from mmacheck.codegen import build_compile_flags, emit_function
from mmacheck.engine import Engine, select
from mmacheck.model import Case, FlagSet, Options, Status, Target, count_cores
from mmacheck.suite import SuiteCase
from mmacheck.toolchain import find_toolchain

HERE = Path(__file__).parent
SUITES = ["smoke", "types", "features", "fusions"]
MAX_VOLUME = 1 << 21
TOOLCHAIN = find_toolchain()
PIPELINE = (
    "builtin.module(func.func(iree-linalg-ext-convert-attention-to-online-attention,"
    "iree-linalg-ext-decompose-attention,iree-codegen-decompose-softmax,"
    "linalg-generalize-named-ops))"
)


@dataclass
class Mutant:
    original: Case
    operator: Operator
    line_number: int
    path: Path | None = None

    def __str__(self):
        return f"{self.operator.name}, line {self.line_number} of {self.original.id}"


def list_originals():
    """Return the programs, and the bundled cases without their schedules and flags, for the CPU."""
    cpu, cases = Target.parse("cpu"), {}
    for each in select(SUITES).cases:
        if each.case.is_generated and each.case.volume <= MAX_VOLUME:
            case = replace(
                each.case, target=cpu, flags=FlagSet(), pin=None, raw_schedule=None, expect=()
            )
            if all(operand.type.name in DTYPES for operand in (*case.arguments, *case.results)):
                cases[case.id] = case
    programs = select(sorted(map(str, HERE.glob("programs/*.mlir"))), targets=["cpu"]).cases
    return [*(each.case for each in programs), *cases.values()]


def read_source(case):
    return (
        emit_function(case, TOOLCHAIN.release)
        if case.is_generated
        else case.source_path.read_text()
    )


def generalize(texts):
    """Return each of `texts` with its named ops decomposed into `linalg.generic`."""
    command = [TOOLCHAIN.compiler.with_name("iree-opt"), f"--pass-pipeline={PIPELINE}"]
    command += ["--split-input-file", "--mlir-print-local-scope"]
    separator = "// -----\n"
    output = subprocess.check_output(command, input=separator.join(texts), text=True)
    return output.split(separator)


def sample_mutants(originals, count, rng):
    """Return `count` mutants, taking one of each operator in turn until it has none left."""
    by_operator = defaultdict(list)
    for case, text in zip(originals, generalize(map(read_source, originals)), strict=True):
        for operator in OPERATORS:
            sites = operator.generate_mutants(text)
            by_operator[operator] += [Mutant(case, operator, line) for line, _ in sites]
    shuffled = [rng.sample(each, len(each)) for each in by_operator.values()]
    return list(filter(None, itertools.chain(*itertools.zip_longest(*shuffled))))[:count]


def write_mutants(mutants, directory):
    """Write each mutant's MLIR, and return the cases whose flag makes the build compile it."""
    for index, mutant in enumerate(mutants):
        mutant.path = directory / f"{index}.mlir"
    cases = [replace(m.original, flags=FlagSet("m", (f"--mutant={m.path}",))) for m in mutants]
    for mutant, text in zip(mutants, generalize(map(read_source, cases)), strict=True):
        mutant.path.write_text(dict(mutant.operator.generate_mutants(text))[mutant.line_number])
    return cases


def install_faulty_build(directory):
    script = directory / "build/tools/iree-compile"
    script.parent.mkdir(parents=True)
    body = (HERE / "faulty_compiler.py").read_text()
    script.write_text(
        f"#!{sys.executable} -IS\n{body}\nrun_compiler({str(TOOLCHAIN.compiler)!r})\n"
    )
    script.chmod(0o755)
    return find_toolchain(str(directory / "build"))


def run_cases(cases, toolchain, jobs):
    """Return the outcome of each case."""
    options = Options(jobs=jobs, use_cache=not toolchain.is_local)
    with Engine(toolchain=toolchain, options=options) as engine:
        outcomes = {r.case.id: r.outcome for r in engine.run(list(map(SuiteCase, cases)))}
    return [outcomes[case.id] for case in cases]


def is_changed(mutant, directory):
    (text,), vmfb = (
        generalize([read_source(mutant.original)]),
        directory / f"{mutant.original.id}.vmfb",
    )
    if not vmfb.exists():
        flags = build_compile_flags(mutant.original, TOOLCHAIN.release)
        subprocess.run(
            [TOOLCHAIN.compiler, "-", *flags, "-o", vmfb], input=text.encode(), check=True
        )
    names = [parse_signature(each)[0] for each in (text, mutant.path.read_text())]
    return changes_result(text, *zip((vmfb, mutant.path.with_suffix(".vmfb")), names, strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=700)
    parser.add_argument("-j", "--jobs", type=int, default=count_cores())
    arguments = parser.parse_args()
    mutants = sample_mutants(list_originals(), arguments.count, random.Random(arguments.seed))
    # A mutant of a case that does not pass would be caught for the wrong reason.
    originals = list(dict.fromkeys(mutant.original for mutant in mutants))
    for case, outcome in zip(
        originals, run_cases(originals, TOOLCHAIN, arguments.jobs), strict=True
    ):
        if outcome.status is not Status.PASS:
            print(f"not mutated, {outcome.status}: {case.id}: {outcome.message}")
            mutants = [mutant for mutant in mutants if mutant.original != case]
    totals, caught, uncounted = Counter(), Counter(), Counter()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        cases = write_mutants(mutants, directory)
        outcomes = run_cases(cases, install_faulty_build(directory), arguments.jobs)
        for mutant, outcome in zip(mutants, outcomes, strict=True):
            if not mutant.path.with_suffix(".vmfb").exists() or not is_changed(mutant, directory):
                uncounted[str(outcome.status)] += 1
                continue
            totals[mutant.operator.kind] += 1
            if outcome.status is Status.MISMATCH:
                caught[mutant.operator.kind] += 1
            else:
                print(f"survivor, {outcome.status}: {mutant}")
    for kind in totals:
        print(f"{kind:<16}{caught[kind]:5} of {totals[kind]}")
    print(
        f"{'all':<16}{caught.total():5} of {totals.total()}: {caught.total() / totals.total():.1%}"
    )
    print(f"not counted, as they do not compile or show no change: {dict(uncounted)}")


if __name__ == "__main__":
    main()
