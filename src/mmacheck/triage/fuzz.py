"""Fuzzing: sampling valid cases from the whole schema, and running them."""

import itertools
import random
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from mmacheck.engine import Engine, make_expansion_lookup
from mmacheck.engine.batches import BATCH_SIZE
from mmacheck.model import (
    AMD_ARCHITECTURES,
    GENERATED_KINDS,
    Backend,
    GeneratedCase,
    Result,
    Status,
    Target,
    TargetInfo,
    UsageError,
    Verdict,
    find_violation,
    lookup_name,
)
from mmacheck.model.axes import AXES, PIN_AXES, CaseSampler, list_field_axes
from mmacheck.model.serialization import build_case
from mmacheck.suite import (
    SuiteCase,
    compute_verdict,
    get_target_info,
    parse_targets,
    read_known_failures,
)

DEFAULT_TARGETS = ("cpu", "vmvx", *AMD_ARCHITECTURES)
_NOT_COMPILED = (Status.COMPILE_ERROR, Status.COMPILE_CRASH, Status.TIMEOUT)
# The number of consecutive cases with one target and flags, which can share a module.
_GROUP_SIZE = 8
_MAX_ATTEMPTS = 10
_MAX_VMVX_TERMS = 1 << 21  # VMVX interprets each term.
_KIND_WEIGHTS = {"matmul": 8, "convolution": 6, "attention": 4, "grouped": 2}


def sample_cases(
    seed: int, targets: Mapping[Target, TargetInfo], kinds: Sequence[str] = ()
) -> Iterator[GeneratedCase]:
    """Yield distinct valid cases indefinitely, of `kinds` or of any, determined by `seed`."""
    choices = [lookup_name("kind", name, GENERATED_KINDS) for name in kinds or GENERATED_KINDS]
    weights = [_KIND_WEIGHTS[kind.kind] for kind in choices]
    rng, seen = random.Random(seed), set[GeneratedCase]()
    while True:
        target, info = rng.choice(list(targets.items()))
        shared: dict[str, object] = {
            "target": target,
            "flags": CaseSampler(rng, info, AXES, {"target": target})["flags"],
        }
        target_count = len(seen) + _GROUP_SIZE
        while len(seen) < target_count:
            (shared["kind"],) = rng.choices(choices, weights)
            # Sampled first, since most pins are invalid and rejection would otherwise make them
            # rare.
            schedule = CaseSampler(rng, info, AXES, dict(shared))["schedule"]
            attempts = (
                CaseSampler(rng, info, AXES, {**shared, "schedule": schedule})
                for _ in range(_MAX_ATTEMPTS)
            )
            valid = (
                case
                for case in map(_build_sampled_case, attempts)
                if not find_violation(case, info) and _is_affordable(case)
            )
            if (case := next(valid, None)) and case not in seen:
                seen.add(case)
                yield case


def _is_affordable(case: GeneratedCase) -> bool:
    return case.target.backend is not Backend.VMVX or case.volume <= _MAX_VMVX_TERMS


def _build_sampled_case(sampler: CaseSampler) -> GeneratedCase:
    axes = (*list_field_axes(sampler["kind"]), *(PIN_AXES if sampler["schedule"] else ()))
    return build_case({axis.name: sampler[axis.name] for axis in axes} | sampler.values)


def run_fuzzer(
    engine: Engine,
    seed: int,
    *,
    targets: Sequence[str] = DEFAULT_TARGETS,
    kinds: Sequence[str] = (),
    count: int | None = None,
    seconds: float | None = None,
    known_failure_suites: Sequence[str] = (),
) -> Iterator[Result]:
    """Yield results until `count` cases have run, or until a round ends after `seconds`.

    A failure is `xfail` if a known failure in `known_failure_suites` matches it, and its `match` or
    `extent` covers the case.
    """
    lookup = make_expansion_lookup(engine.toolchain)
    infos = {target: get_target_info(target, lookup) for target in parse_targets(targets)}
    cases = itertools.islice(sample_cases(seed, infos, kinds), count)
    known = [each for name in known_failure_suites for each in read_known_failures(name)]

    def apply_known_failures(result: Result) -> Result:
        if result.verdict is not Verdict.FAIL:
            return result
        related = [failure for match, failure in known if match.matches_case(result.case)]
        verdict, reason = compute_verdict(
            result.outcome, related, engine.toolchain.release, any_shape=True
        )
        return replace(result, verdict=verdict, known_failure=reason)

    rounds = _split_into_rounds(map(SuiteCase, cases), engine.options.jobs, seconds)
    first = next(rounds)
    engine.require_hardware(first)
    results = (result for each in itertools.chain([first], rounds) for result in engine.run(each))
    return _require_compiled_case(map(apply_known_failures, results))


def _require_compiled_case(results: Iterator[Result]) -> Iterator[Result]:
    """Yield `results`, then raise UsageError if every case was a known compile failure."""
    is_empty, known = True, 0
    for result in results:
        is_known_compile_failure = (
            result.verdict is Verdict.XFAIL and result.status in _NOT_COMPILED
        )
        is_empty &= is_known_compile_failure or result.status is Status.SKIPPED
        known += is_known_compile_failure
        yield result
    if is_empty and known:
        raise UsageError(
            "nothing was compiled: every case that was tried is known to fail; "
            "check the compiler, or raise --count"
        )


def _split_into_rounds(
    cases: Iterator[SuiteCase], jobs: int, seconds: float | None
) -> Iterator[list[SuiteCase]]:
    """Yield `cases` in rounds. Cores idle between rounds, so they are short only with `seconds`."""
    size = BATCH_SIZE * jobs * (2 if seconds else 100)
    deadline = seconds and time.monotonic() + seconds
    while chunk := list(itertools.islice(cases, size)):
        yield chunk
        if deadline and time.monotonic() >= deadline:
            return
