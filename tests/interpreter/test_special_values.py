"""NaNs, infinities, signed zeros and subnormals in the reference."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmacheck.model import ELEMENT_TYPES, Status, Target
from mmacheck.reference.interpreter.casts import truncate_float
from mmacheck.reference.interpreter.functions import FUNCTIONS
from mmacheck.reference.interpreter.values import IntervalTensor
from tests.interpreter.running import check_on_arguments, interpret, is_allowed
from tests.interpreter.samples import (
    build_elementwise_program,
    build_matmul_program,
    build_parallel_bodies,
)

INF, NAN = np.inf, np.nan
SPECIALS = [0.0, -0.0, 1, -1, 0.25, -0.25, 12, -12, 200, -200, 6e4, -6e4, 1e-7, INF, -INF, NAN]
PAIRS = np.array(np.meshgrid(SPECIALS, SPECIALS)).reshape(2, -1)
DTYPES = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}
OPERATORS = {
    "addf": np.add,
    "subf": np.subtract,
    "mulf": np.multiply,
    "divf": np.divide,
    "maximumf": np.maximum,
    "minnumf": np.fmin,
}


def evaluate_body(body, *columns, element="f32", result=None, target=None):
    text = build_elementwise_program(
        body, result or element, *[element] * len(columns), size=len(columns[0])
    )
    arrays = (np.array(each, DTYPES[element]) for each in columns)
    return interpret(text, *arrays, target=target)[0]


@pytest.mark.parametrize("element", ["f32", "f16", pytest.param("bf16", marks=pytest.mark.slow)])
def test_cpu_agrees_on_special_values(element):
    # IREE's CPU code has no log10 or erfc, gives NaN for cbrt(inf), and cannot link f16 maxnumf.
    unary = [*(FUNCTIONS.keys() - {"log10", "erfc", "cbrt"}), "floor", "ceil", "round", "roundeven"]
    binary = ["addf", "subf", "mulf", "divf", "maximumf", "minimumf"]
    binary += ["maxnumf", "minnumf"] * (element == "f32")
    bodies = [f"%y = math.{name} %a : {element}" for name in sorted(unary)]
    bodies += [f"%y = arith.{name} %a, %b : {element}" for name in binary]
    bodies += [f"%y = math.{name} %a, %b : {element}" for name in ("copysign", "atan2")]
    bodies += [
        f"%t = arith.cmpf {predicate}, %a, %b : {element}; %y = arith.uitofp %t : i1 to {element}"
        for predicate in ("oeq", "one", "olt", "uge", "une", "ord", "uno")
    ]
    text = build_parallel_bodies(element, bodies, PAIRS.shape[1])
    outcome = check_on_arguments(text, *PAIRS.astype(DTYPES[element]))
    assert outcome is None, outcome.message + outcome.details


@pytest.mark.parametrize(
    ("body", "faulty"),
    [
        ("%y = arith.maximumf %a, %b : f32", "%y = arith.maxnumf %a, %b : f32"),
        ("%y = arith.minnumf %a, %b : f32", "%y = arith.minimumf %a, %b : f32"),
        (
            "%y = arith.negf %a : f32",
            "%o = arith.constant 0.0 : f32; %y = arith.subf %o, %a : f32",
        ),
        (
            "%t = arith.cmpf olt, %a, %b : f32; %y = arith.select %t, %a, %b : f32",
            "%t = arith.cmpf ult, %a, %b : f32; %y = arith.select %t, %a, %b : f32",
        ),
    ],
    ids=["dropped NaN", "propagated NaN", "sign of zero", "unordered predicate"],
)
def test_fault_on_special_values_is_a_mismatch(body, faulty):
    text, other = (build_parallel_bodies("f32", [each], PAIRS.shape[1]) for each in (body, faulty))
    outcome = check_on_arguments(text, *PAIRS.astype(np.float32), compiled_text=other)
    assert outcome.status is Status.MISMATCH


@settings(max_examples=60)
@given(
    st.lists(
        st.tuples(st.sampled_from([*OPERATORS, "exp", "tanh"]), st.integers(0, 9), st.booleans()),
        min_size=1,
        max_size=5,
    )
)
def test_interval_contains_every_mix_of_narrow_and_wide_steps(steps):
    inputs = PAIRS.astype(np.float16)
    names, values, lines = ["%a", "%b"], [*inputs.astype(np.float32)], []
    with np.errstate(all="ignore"):
        for index, (op, choice, is_rounded) in enumerate(steps):
            other = choice % len(names)
            if op in OPERATORS:
                lines.append(f"%v{index} = arith.{op} {names[-1]}, {names[other]} : f16")
                value = OPERATORS[op](values[-1], values[other])
                if op == "maximumf":  # numpy does not order the zeros.
                    value = np.where(
                        value == 0,
                        np.where(np.signbit(values[-1]) & np.signbit(values[other]), -0.0, 0.0),
                        value,
                    ).astype(np.float32)
            else:
                lines.append(f"%v{index} = math.{op} {names[-1]} : f16")
                value = getattr(np, op)(values[-1])
            values.append(value.astype(np.float16).astype(np.float32) if is_rounded else value)
            names.append(f"%v{index}")
    body = "; ".join([*lines, f"%y = arith.negf {names[-1]} : f16"])
    assert is_allowed(evaluate_body(body, *inputs, element="f16"), -values[-1]).all()


def test_sigmoid_is_tight_where_its_exponential_overflows():
    body = (
        "%one = arith.constant 1.0 : f32; %n = arith.negf %a : f32; %e = math.exp %n : f32; "
        "%d = arith.addf %e, %one : f32; %y = arith.divf %a, %d : f32"
    )
    result = evaluate_body(body, [-100, -1e4, 1e4])
    assert is_allowed(result, [0, -0.0, 1e4]).all()
    assert not is_allowed(result, [1e-30, NAN, 1.001e4]).any()


def test_saturated_tanh_absorbs_the_error_of_its_argument():
    body = "%p = arith.mulf %a, %a : f16; %y = math.tanh %p : f16"
    assert not is_allowed(evaluate_body(body, [10.1], element="f16"), 0.995).any()


def test_cast_overflows_to_infinity():
    result = evaluate_body("%y = arith.truncf %a : f32 to f16", [65519, 65520, NAN], result="f16")
    assert is_allowed(result, [65504, INF, NAN]).all()
    assert not is_allowed(result, [INF, 65504, 0]).any()


@pytest.mark.parametrize(("chip", "may_flush"), [("gfx90a", True), ("gfx942", False)])
def test_f16_subnormal_is_flushed_only_where_documented(chip, may_flush):
    a, b = np.float16([[2**-20]]), np.float16([[1024]])
    [result] = interpret(build_matmul_program(1, 1, 1), a, b, target=Target.parse(chip))
    assert is_allowed(result, 2**-10).all()
    assert is_allowed(result, 0).all() == may_flush


def test_negative_zero_makes_an_rdna3_sum_inexact():
    text, target = build_matmul_program(1, 1, 2), Target.parse("gfx1100")
    positive, negative = (
        interpret(text, np.float16([[1, zero]]), np.float16([[1], [1]]), target=target)[0]
        for zero in (0.0, -0.0)
    )
    assert positive.error_bound is None
    assert negative.error_bound.all()


@settings(max_examples=40)
@given(st.integers(0, 999))
def test_matmul_requires_exactly_the_nonfinite_results_of_its_terms(seed):
    rng = np.random.default_rng(seed)
    a, b = rng.integers(-3, 4, (2, 8, 8)).astype(np.float16)
    for operand in (a, b):
        operand.flat[rng.integers(0, 64, 3)] = rng.choice([INF, -INF, INF, NAN], 3)
    [result] = interpret(build_matmul_program(8, 8, 8), a, b)
    with np.errstate(invalid="ignore"):
        expected = (a[:, :, None].astype(float) * b).sum(1)
    assert result.error_bound is None
    np.testing.assert_array_equal(result.value, expected)


@pytest.mark.parametrize("sign", [1, -1])
def test_cast_of_interval_across_overflow_threshold_allows_largest_finite_value(sign):
    wide = IntervalTensor(np.array([sign * 65520.0]), ELEMENT_TYPES["f32"], np.array([1.0]))
    with np.errstate(all="ignore"):
        narrow = truncate_float(wide, ELEMENT_TYPES["f16"])
    allowed = [bool(is_allowed(narrow, sign * each)[0]) for each in (65472, 65504, np.inf)]
    assert allowed == [False, True, True]
