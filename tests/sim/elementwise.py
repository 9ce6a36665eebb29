"""Functions that apply the ops of `arith` and `math` to one element type, with numpy references."""

import math
import operator
import re
from dataclasses import replace

import ml_dtypes
import numpy as np

from mmacheck.model import Backend
from mmacheck.model.program import Buffer, Program
from mmacheck.runtime.jobs import DeviceConfig
from mmacheck.runtime.sessions import open_session
from mmacheck.sim.settings import LaunchSettings
from mmacheck.toolchain import get_installed_linker

FLOATS = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}
INTEGERS = {"i8": np.int8, "i16": np.int16, "i32": np.int32, "i64": np.int64}
LENGTH = 256
_EXPONENTIAL = ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p")
_TRIGONOMETRIC = ("sin", "cos", "tan", "sinh", "cosh", "tanh")


def _format_compare_select(kind, predicate):
    return f"%p = arith.cmp{kind} {predicate}, %a, %b : T\n%r = arith.select %p, %a, %c : T"


def build_float_ops(name):
    """Return each op's MLIR, reference function and tolerance in ULPs, for the type `name`."""
    dtype, bits = FLOATS[name], 8 * np.dtype(FLOATS[name]).itemsize
    unary = {
        "arith.negf": (np.negative, 0),
        "math.absf": (abs, 0),
        "math.ceil": (np.ceil, 0),
        "math.floor": (np.floor, 0),
        "math.trunc": (np.trunc, 0),
        "math.roundeven": (np.rint, 0),
        "math.round": (lambda a: np.trunc(a + np.copysign(0.5, a)), 0),
        "math.sqrt": (np.sqrt, 1),
        "math.rsqrt": (lambda a: 1 / np.sqrt(a), 4),
        "math.erf": (np.vectorize(math.erf), 8),
        "math.erfc": (np.vectorize(math.erfc), 16),
        **{f"math.{f}": (getattr(np, f), 8) for f in (*_EXPONENTIAL, *_TRIGONOMETRIC, "cbrt")},
        **{f"math.a{f}": (getattr(np, f"arc{f}"), 8) for f in _TRIGONOMETRIC},
    }
    binary = {
        "arith.addf": (np.add, 0),
        "arith.subf": (np.subtract, 0),
        "arith.mulf": (np.multiply, 0),
        "arith.divf": (np.divide, 0),
        "arith.remf": (np.fmod, 0),
        "arith.minimumf": (np.fmin, 0),  # IREE lowers these two as it does the next.
        "arith.maximumf": (np.fmax, 0),
        "arith.minnumf": (np.fmin, 0),
        "arith.maxnumf": (np.fmax, 0),
        "math.copysign": (np.copysign, 0),
        "math.atan2": (np.arctan2, 8),
        "math.powf": (np.power, 16),
    }
    ops = {op: (f"%r = {op} %a : T", lambda a, b, c, f=f: f(a), e) for op, (f, e) in unary.items()}
    for op, (f, error) in binary.items():
        ops[op] = f"%r = {op} %a, %b : T", lambda a, b, c, f=f: f(a, b), error
    ops["math.fma"] = "%r = math.fma %a, %b, %c : T", lambda a, b, c: a * b + c, 1
    for predicate, f in {"olt": operator.lt, "oge": operator.ge, "une": operator.ne}.items():
        ops[predicate] = (
            _format_compare_select("f", predicate),
            lambda a, b, c, f=f: np.where(f(a, b), a, c),
            0,
        )
    for test, f in {"isnan": np.isnan, "isfinite": np.isfinite}.items():
        text = f"%p = math.{test} %a : T\n%r = arith.select %p, %b, %c : T"
        ops[test] = text, lambda a, b, c, f=f: np.where(f(a), b, c), 0
    narrower = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}
    for to, narrow in narrower.items():
        if 8 * np.dtype(narrow).itemsize < bits:
            text = (
                f"%n = arith.truncf %a : T to {to}\n%m = arith.negf %n : {to}\n"
                f"%r = arith.extf %m : {to} to T"
            )
            ops[f"to {to}"] = text, lambda a, b, c, t=narrow: -np.float64(a).astype(t), 0
    for to, integer in INTEGERS.items():
        top = min(float(np.iinfo(integer).max) / 2, float(ml_dtypes.finfo(dtype).max))
        top = 2.0 ** math.floor(math.log2(top))
        for sign, low in (("s", -top), ("u", 0.0)):
            text = (
                f"%l = arith.constant {low:.1f} : T\n%h = arith.constant {top:.1f} : T\n"
                "%x = arith.maxnumf %a, %l : T\n%y = arith.minnumf %x, %h : T\n"
                f"%i = arith.fpto{sign}i %y : T to {to}\n%one = arith.constant 1 : {to}\n"
                f"%j = arith.xori %i, %one : {to}\n%r = arith.{sign}itofp %j : {to} to T"
            )
            ops[f"to {sign}{to}"] = (
                text,
                lambda a, b, c, low=low, top=top: np.int64(np.fmin(np.fmax(a, low), top)) ^ 1,
                0,
            )
    return ops


def build_integer_ops(name):
    """Return each op's MLIR and reference function on Python integers, for the type `name`."""
    bits = int(name[1:])

    def to_unsigned(x):
        return x % (1 << bits)

    def divide_toward_zero(a, b):
        return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)

    binary = {
        "addi": operator.add,
        "subi": operator.sub,
        "muli": operator.mul,
        "andi": operator.and_,
        "ori": operator.or_,
        "xori": operator.xor,
        "minsi": min,
        "maxsi": max,
        "minui": lambda a, b: min(a, b, key=to_unsigned),
        "maxui": lambda a, b: max(a, b, key=to_unsigned),
        "divsi": divide_toward_zero,
        "divui": lambda a, b: to_unsigned(a) // to_unsigned(b),
        "remsi": lambda a, b: a - b * divide_toward_zero(a, b),
        "remui": lambda a, b: to_unsigned(a) % to_unsigned(b),
        "floordivsi": operator.floordiv,
        "ceildivsi": lambda a, b: -(-a // b),
        "ceildivui": lambda a, b: -(-to_unsigned(a) // to_unsigned(b)),
    }
    ops = {op: (f"%r = arith.{op} %a, %b : T", f) for op, f in binary.items()}
    for op, f in {
        "shli": operator.lshift,
        "shrsi": operator.rshift,
        "shrui": lambda a, n: to_unsigned(a) >> n,
    }.items():
        text = (
            f"%m = arith.constant {bits - 1} : T\n%n = arith.andi %b, %m : T\n"
            f"%r = arith.{op} %a, %n : T"
        )
        ops[op] = text, lambda a, b, f=f: f(a, b % bits)
    for op, f in {
        "absi": abs,
        "ctpop": lambda a: to_unsigned(a).bit_count(),
        "ctlz": lambda a: bits - to_unsigned(a).bit_length(),
        "cttz": lambda a: (a & -a).bit_length() - 1 if a else bits,
    }.items():
        ops[op] = f"%r = math.{op} %a : T", lambda a, b, f=f: f(a)
    ops["mulsi_extended"] = "%l, %r = arith.mulsi_extended %a, %b : T", lambda a, b: a * b >> bits
    ops["mului_extended"] = (
        "%l, %r = arith.mului_extended %a, %b : T",
        lambda a, b: to_unsigned(a) * to_unsigned(b) >> bits,
    )
    ops["by 7"] = (
        "%n = arith.constant 7 : T\n%r = arith.divsi %a, %n : T",
        lambda a, b: divide_toward_zero(a, 7),
    )
    ops["ult"] = (
        _format_compare_select("i", "ult").replace("%c", "%b"),
        lambda a, b: min(a, b, key=to_unsigned),
    )
    return ops


def format_function(name, ops):
    """Return the MLIR of `@NAME(a, b, c)`, whose result has the values of op n in row n."""
    lines, chosen = ["%row = linalg.index 0 : index"], "%a"
    for n, (text, *_) in enumerate(ops.values()):
        local = re.sub(r"%(?![abc]\b)(\w+)", rf"%\1_{n}", text)
        lines += [
            re.sub(r"\bT\b", name, local),
            f"%row{n} = arith.constant {n} : index",
            f"%is{n} = arith.cmpi eq, %row, %row{n} : index",
            f"%chosen{n} = arith.select %is{n}, %r_{n}, {chosen} : {name}",
        ]
        chosen = f"%chosen{n}"
    vector, table = f"tensor<{LENGTH}x{name}>", f"tensor<{len(ops)}x{LENGTH}x{name}>"
    column, body = "affine_map<(i, j) -> (j)>", "\n".join(lines)
    return f"""
func.func @{name}(%as: {vector}, %bs: {vector}, %cs: {vector}) -> {table} {{
  %empty = tensor.empty() : {table}
  %table = linalg.generic {{
    indexing_maps = [{column}, {column}, {column}, affine_map<(i, j) -> (i, j)>],
    iterator_types = ["parallel", "parallel"]
  }} ins(%as, %bs, %cs : {vector}, {vector}, {vector}) outs(%empty : {table}) {{
  ^bb0(%a: {name}, %b: {name}, %c: {name}, %unused: {name}):
{body}
    linalg.yield {chosen} : {name}
  }} -> {table}
  return %table : {table}
}}"""


def generate_float_arguments(name):
    """Return three vectors of paired special values, normal samples and random bits."""
    dtype, rng = FLOATS[name], np.random.default_rng(0)
    info = ml_dtypes.finfo(dtype)
    special = [0, -0.0, np.inf, np.nan, 1, -2.5, info.max, -info.tiny, info.smallest_subnormal]
    arguments = []
    for pairs in (np.repeat(special, len(special)), np.tile(special, len(special)), []):
        ordinary = rng.standard_normal(LENGTH // 2) * rng.choice([0.5, 2, 30], LENGTH // 2)
        values = np.frombuffer(rng.bytes(LENGTH * np.dtype(dtype).itemsize), dtype).copy()
        values[: len(pairs) + len(ordinary)] = [*pairs, *ordinary]
        arguments.append(np.where(np.isnan(values), dtype(np.nan), values))
    return arguments


def generate_integer_arguments(name):
    """Return three vectors of integers of all magnitudes. The second has no 0 or -1."""
    info, rng = np.iinfo(INTEGERS[name]), np.random.default_rng(0)
    values = rng.integers(info.min, info.max, (3, LENGTH)) >> rng.integers(
        0, info.bits, (3, LENGTH)
    )
    values[0, :3] = info.min, info.max, 0
    values[1] = np.where(np.isin(values[1], (0, -1)), 3, values[1])
    return list(values.astype(INTEGERS[name]))


def find_float_mismatches(name, ops, arguments, table):
    """Return the first mismatch and the mismatch count of each op that exceeds its tolerance."""
    dtype, info, mismatches = FLOATS[name], ml_dtypes.finfo(FLOATS[name]), {}
    wide = [np.longdouble(each.astype(np.float64)) for each in arguments]
    for (op, (_, function, allowed)), row in zip(ops.items(), table, strict=True):
        exact = np.longdouble(function(*wide))
        expected, actual = np.float64(exact).astype(dtype).astype(float), row.astype(float)
        unit = np.maximum(abs(expected) * float(info.eps), float(info.smallest_subnormal))
        is_correct = (actual == expected) | np.isnan(actual) & np.isnan(expected)
        is_correct |= np.isfinite(expected) & (abs(actual - expected) <= allowed * unit)
        for at in np.flatnonzero(~is_correct)[:1]:
            mismatches[op] = (
                [float(each[at]) for each in (*wide, actual, expected)],
                (~is_correct).sum(),
            )
    return mismatches


def find_integer_mismatches(name, ops, arguments, table):
    """Return the first mismatch of each op whose results in `table` are not exact."""
    modulus, mismatches = 1 << int(name[1:]), {}
    for (op, (_, function)), row in zip(ops.items(), table, strict=True):
        for a, b, actual in zip(*(each.tolist() for each in (*arguments[:2], row)), strict=True):
            if (function(a, b) - actual) % modulus:
                mismatches.setdefault(op, (a, b, actual, function(a, b)))
    return mismatches


def _should_continue(*_):
    return True


def simulate_function(vmfb, name, arguments, chip):
    """Return the result of function `name`. Call it in a subprocess: a process has one session."""
    inputs = [each.view(np.uint8) for each in arguments]
    vector = Buffer("vector", name, 8 * arguments[0].itemsize, (LENGTH,))
    program = Program("", name, (vector,) * 3, (replace(vector, shape=(None, LENGTH)),))
    session = open_session(
        DeviceConfig(Backend.ROCM, "hip", get_installed_linker(), simulated_chips=("any",))
    )
    returned = session.call(vmfb, program, inputs, LaunchSettings(chip, _should_continue))
    assert not returned.hazards
    ((data, shape),) = returned.outputs
    return data.view(arguments[0].dtype).reshape(shape)
