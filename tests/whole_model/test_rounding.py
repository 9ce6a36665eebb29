"""The statistical comparison, on evaluations of a small program."""

import numpy as np
import pytest

from mmacheck.model import Buffer, Program
from mmacheck.whole_model.evaluation import load_module
from mmacheck.whole_model.rounding import RandomEvaluation, RoundingSpread
from tests.frontend.samples import make_matmul

SHAPES = ((16, 256), (256, 8), (16, 8))


def make_spread(arguments, element="f32"):
    *buffers, result = (
        Buffer("", element, int(element[1:]), each) for each in (*SHAPES, SHAPES[2])
    )
    program = Program(make_matmul("main", 16, 8, 256, element), "main", tuple(buffers), (result,))
    module = load_module(program.text, program)
    return RoundingSpread(
        lambda generator: RandomEvaluation(module, generator=generator).evaluate_program(
            program, arguments
        )
    )


def sample_arguments(seed):
    generator = np.random.default_rng(seed)
    return [generator.normal(0, 1, shape).astype(np.float32) for shape in SHAPES]


@pytest.mark.parametrize("seed", range(5))
def test_sequential_f32_sum_is_accepted_and_f16_operands_are_rejected(seed):
    a, b, c = arguments = sample_arguments(seed)
    spread = make_spread(arguments)
    sequential = c + np.cumsum(a[:, :, None] * b, 1, np.float32)[:, -1]
    assert spread.compare_values([sequential]).ratio <= 1
    assert not spread.find_gap()
    assert spread.compare_values([c + a.astype(np.float16).astype(np.float32) @ b]).ratio > 1


@pytest.mark.parametrize("error", [0.01, np.nan, np.inf])
def test_one_wrong_element_is_rejected(error):
    a, b, c = arguments = sample_arguments(0)
    actual = c + a @ b
    actual[3, 5] += error
    assert make_spread(arguments).compare_values([actual]).ratio > 1


@pytest.mark.parametrize(("factor", "gap"), [(0, "zero"), (np.nan, "NaN")])
def test_degenerate_results_are_reported_as_gap(factor, gap):
    assert gap in make_spread([each * factor for each in sample_arguments(0)]).find_gap()


def test_limit_of_unrounded_evaluation_is_tighter_than_that_of_device():
    spread = make_spread(sample_arguments(0))
    (reference,) = (each.value for each in spread.reference)
    limit = spread.compare_values([reference]).limit.rms
    shifted = [reference + 0.8 * limit]
    assert spread.compare_unrounded([reference]).ratio == 0
    assert spread.compare_values(shifted).ratio <= 1 < spread.compare_unrounded(shifted).ratio
