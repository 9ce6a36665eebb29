"""Builders of small programs, and sample programs with edits that change their results."""

from typing import NamedTuple


class Sample(NamedTuple):
    text: str
    faults: tuple[tuple[str, str], ...]


def to_type(spec):
    return f"tensor<{spec}>"


def get_element_name(spec):
    return spec[spec.index("complex") :] if "complex" in spec else spec.rpartition("x")[2]


def build_function(arguments, results, body):
    """Return `@main`. `arguments` and `results` map each name to a type such as `4x4xf32`."""
    listed = ", ".join(f"%{name}: {to_type(spec)}" for name, spec in arguments.items())
    names, types = (
        ", ".join(f"%{name}" for name in results),
        ", ".join(map(to_type, results.values())),
    )
    return f"func.func @main({listed}) -> ({types}) {{\n{body}\n  return {names} : {types}\n}}\n"


def build_fill(name, spec, value=None, sizes=""):
    kind = get_element_name(spec)
    value = value or {"i": "0", "c": "[0.0 : f32, 0.0 : f32]"}.get(kind[0], "0.0")
    dialect = "complex" if kind.startswith("complex") else "arith"
    return f"""
  %{name}_v = {dialect}.constant {value} : {kind}
  %{name}_e = tensor.empty({sizes}) : {to_type(spec)}
  %{name} = linalg.fill ins(%{name}_v : {kind}) outs(%{name}_e : {to_type(spec)})
      -> {to_type(spec)}"""


def build_named_op(name, op, operands, spec, attributes="", start=None, sizes=""):
    names, types = (
        ", ".join(f"%{each}" for each in operands),
        ", ".join(map(to_type, operands.values())),
    )
    return f"""{build_fill(f"{name}_0", spec, start, sizes)}
  %{name} = linalg.{op} {attributes} ins({names} : {types})
      outs(%{name}_0 : {to_type(spec)}) -> {to_type(spec)}"""


def build_generic(name, loops, operands, output, body, start=None):
    """Return a linalg.generic whose `body` maps %a, %b, ..., %out to %y.

    Each operand is a pair of its type and its indices.
    """
    spec, kept = output
    everything = [*operands.values(), output]
    maps = ", ".join(f"affine_map<({', '.join(loops)}) -> ({at})>" for _, at in everything)
    kinds = ", ".join('"parallel"' if loop in kept else '"reduction"' for loop in loops)
    names = ", ".join(f"%{each}" for each in operands)
    types = ", ".join(to_type(each) for each, _ in operands.values())
    letters = [*"abcd"[: len(operands)], "out"]
    scalars = ", ".join(
        f"%{a}: {get_element_name(each[0])}" for a, each in zip(letters, everything, strict=True)
    )
    return f"""{build_fill(f"{name}_0", spec, start)}
  %{name} = linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}
      ins({names} : {types}) outs(%{name}_0 : {to_type(spec)}) {{
  ^bb0({scalars}):
    {body.replace("; ", chr(10) + "    ")}
    linalg.yield %y : {get_element_name(spec)}
  }} -> {to_type(spec)}"""


def build_matmul(m, n, k, operand="f16", result="f32"):
    operands = {"lhs": f"{m}x{k}x{operand}", "rhs": f"{k}x{n}x{operand}"}
    spec = f"{m}x{n}x{result}"
    return operands, spec, build_named_op("sum", "matmul", operands, spec)


def build_matmul_program(*arguments):
    operands, spec, body = build_matmul(*arguments)
    return build_function(operands, {"sum": spec}, body)


def build_epilogue_program(body, result, m=24, n=20, k=96, operand="f16", accumulator="f32"):
    """Return a matmul followed by `body`, in which %a is the sum and %b a bias."""
    operands, spec, product = build_matmul(m, n, k, operand, accumulator)
    bias, output = f"{n}x{accumulator}", f"{m}x{n}x{result}"
    after = build_generic(
        "r", "mn", {"sum": (spec, "m, n"), "bias": (bias, "n")}, (output, "m, n"), body
    )
    return build_function(operands | {"bias": bias}, {"r": output}, product + after)


def build_elementwise_program(body, result, *operands, size=512):
    arguments = {f"x{index}": f"{size}x{each}" for index, each in enumerate(operands)}
    views = {name: (spec, "i") for name, spec in arguments.items()}
    output = f"{size}x{result}"
    return build_function(
        arguments, {"r": output}, build_generic("r", "i", views, (output, "i"), body)
    )


def build_parallel_bodies(kind, bodies, size=4096):
    """Return a program with one result per body. Each maps %a and %b, of type `kind`, to %y."""
    spec = f"{size}x{kind}"
    operands = {"x": (spec, "i"), "z": (spec, "i")}
    text = "".join(
        build_generic(f"r{n}", "i", operands, (spec, "i"), body) for n, body in enumerate(bodies)
    )
    return build_function({"x": spec, "z": spec}, {f"r{n}": spec for n in range(len(bodies))}, text)


MULTIPLY_ADD = (
    "%wa = arith.extf %a : f16 to f32; %wb = arith.extf %b : f16 to f32; "
    "%p = arith.mulf %wa, %wb : f32; %y = arith.addf %out, %p : f32"
)
GELU = (
    "%half = arith.constant 0.5 : f32; %one = arith.constant 1.0 : f32; "
    "%root = arith.constant 0.70710678 : f32; %v = arith.addf %a, %b : f32; "
    "%u = arith.mulf %v, %root : f32; %f = math.erf %u : f32; %g = arith.addf %f, %one : f32; "
    "%h = arith.mulf %g, %half : f32; %w = arith.mulf %h, %v : f32; "
    "%y = arith.truncf %w : f32 to f16"
)


def build_dequantized_program(m=6, groups=4, weights="i4", accumulator="f32"):
    x, w, scales = f"{m}x{groups}x32xf16", f"40x{groups}x32x{weights}", f"40x{groups}xf16"
    real, output = f"40x{groups}x32xf16", f"{m}x40x{accumulator}"
    narrow = "%p = arith.mulf %a, %b : f16; %y = arith.addf %out, %p : f16"
    body = build_generic(
        "real",
        "ngk",
        {"w": (w, "n, g, k"), "scale": (scales, "n, g"), "zero": (scales, "n, g")},
        (real, "n, g, k"),
        f"%i = arith.extui %a : {weights} to i32; %f = arith.uitofp %i : i32 to f16; "
        "%s = arith.subf %f, %c : f16; %y = arith.mulf %s, %b : f16",
    ) + build_generic(
        "r",
        "mngk",
        {"x": (x, "m, g, k"), "real": (real, "n, g, k")},
        (output, "m, n"),
        MULTIPLY_ADD if accumulator == "f32" else narrow,
    )
    return build_function({"x": x, "w": w, "scale": scales, "zero": scales}, {"r": output}, body)


def _build_several_dimensions():
    a, b, output = "2x12x3x16xf16", "3x5x16x16xf16", "2x5x12x16xf32"
    views = {"lhs": (a, "b, m, g, k"), "rhs": (b, "g, h, n, k")}
    body = build_generic("r", "bhmngk", views, (output, "b, h, m, n"), MULTIPLY_ADD)
    return build_function({"lhs": a, "rhs": b}, {"r": output}, body)


def _build_convolution():
    padded, window, output = "1x11x11x6xf16", "3x3x6x8xf16", "1x5x5x8xf32"
    steps = "{dilations = dense<1> : tensor<2xi64>, strides = dense<2> : tensor<2xi64>}"
    body = f"""
  %border = arith.constant 0.0 : f16
  %padded = tensor.pad %image low[0, 1, 1, 0] high[0, 1, 1, 0] {{
  ^bb0(%n: index, %h: index, %w: index, %c: index):
    tensor.yield %border : f16
  }} : tensor<1x9x9x6xf16> to {to_type(padded)}"""
    body += build_named_op(
        "r", "conv_2d_nhwc_hwcf", {"padded": padded, "window": window}, output, steps
    )
    return build_function({"image": "1x9x9x6xf16", "window": window}, {"r": output}, body)


def _build_gated():
    x, up, down, hidden = "8x64xf16", "64x48xf16", "48x16xf16", "8x48xf32"
    body = build_named_op("g", "matmul", {"x": x, "gate": up}, hidden)
    body += build_named_op("u", "matmul", {"x": x, "up": up}, hidden)
    body += build_generic(
        "h",
        "mn",
        {"g": (hidden, "m, n"), "u": (hidden, "m, n")},
        ("8x48xf16", "m, n"),
        "%one = arith.constant 1.0 : f32; %n = arith.negf %a : f32; %e = math.exp %n : f32; "
        "%d = arith.addf %e, %one : f32; %s = arith.divf %a, %d : f32; "
        "%p = arith.mulf %s, %b : f32; %y = arith.truncf %p : f32 to f16",
    )
    body += build_named_op("r", "matmul", {"h": "8x48xf16", "down": down}, "8x16xf32")
    return build_function({"x": x, "gate": up, "up": up, "down": down}, {"r": "8x16xf32"}, body)


def build_attention_program(keys=48, kind="f16", mask=None):
    q, k = f"2x16x32x{kind}", f"2x{keys}x32x{kind}"
    arguments = {"q": q, "k": k, "v": k} | ({"mask": f"2x16x{keys}x{mask}"} if mask else {})
    indices = ["b, m, d", "b, s, d", "b, s, n", "", *["b, m, s"] * bool(mask), "b, m, n"]
    maps = ", ".join(f"affine_map<(b, m, d, s, n) -> ({each})>" for each in indices)
    names, types = (
        [f"%{name}" for name in arguments],
        [*map(to_type, arguments.values())],
    )
    names.insert(3, "%scale")
    types.insert(3, kind)
    body = f"""
  %scale = arith.constant 0.1875 : {kind}
  %e = tensor.empty() : {to_type(q)}
  %r = iree_linalg_ext.attention <{{indexing_maps = [{maps}]}}>
      ins({", ".join(names)} : {", ".join(types)}) outs(%e : {to_type(q)}) {{
  ^bb0(%score: f32):
    iree_linalg_ext.yield %score : f32
  }} -> {to_type(q)}"""
    return build_function(arguments, {"r": q}, body)


def _build_softmax():
    operands, spec, body = build_matmul(20, 20, 40, "f32")
    body += f"""
  %e = tensor.empty() : {to_type(spec)}
  %r = linalg.softmax dimension(1) ins(%sum : {to_type(spec)}) outs(%e : {to_type(spec)})
      -> {to_type(spec)}"""
    return build_function(operands, {"r": spec}, body)


def _build_packed():
    body = """
  %zero = arith.constant 0 : i8
  %le = tensor.empty() : tensor<3x7x8x2xi8>
  %l = linalg.pack %lhs padding_value(%zero : i8) inner_dims_pos = [0, 1] inner_tiles = [8, 2]
      into %le : tensor<21x13xi8> -> tensor<3x7x8x2xi8>
  %re = tensor.empty() : tensor<3x7x8x2xi8>
  %t = linalg.pack %rhs padding_value(%zero : i8) outer_dims_perm = [1, 0] inner_dims_pos = [1, 0]
      inner_tiles = [8, 2] into %re : tensor<13x19xi8> -> tensor<3x7x8x2xi8>"""
    body += build_named_op("tiles", "mmt4d", {"l": "3x7x8x2xi8", "t": "3x7x8x2xi8"}, "3x3x8x8xi32")
    body += """
  %e = tensor.empty() : tensor<21x19xi32>
  %r = linalg.unpack %tiles inner_dims_pos = [0, 1] inner_tiles = [8, 8] into %e
      : tensor<3x3x8x8xi32> -> tensor<21x19xi32>"""
    return build_function({"lhs": "21x13xi8", "rhs": "13x19xi8"}, {"r": "21x19xi32"}, body)


def _build_requantized():
    body = (
        build_fill("start", "16x12xi32")
        + """
  %lz = arith.constant -7 : i32
  %rz = arith.constant 3 : i32
  %sum = linalg.quantized_matmul ins(%lhs, %rhs, %lz, %rz
      : tensor<16x80xi8>, tensor<80x12xi8>, i32, i32)
      outs(%start : tensor<16x12xi32>) -> tensor<16x12xi32>"""
    )
    body += build_generic(
        "r",
        "mn",
        {"sum": ("16x12xi32", "m, n")},
        ("16x12xi8", "m, n"),
        "%by = arith.constant 3 : i32; %low = arith.constant -128 : i32; "
        "%high = arith.constant 127 : i32; "
        "%s = arith.shrsi %a, %by : i32; %t = arith.maxsi %s, %low : i32; "
        "%u = arith.minsi %t, %high : i32; %y = arith.trunci %u : i32 to i8",
    )
    return build_function({"lhs": "16x80xi8", "rhs": "80x12xi8"}, {"r": "16x12xi8"}, body)


def _build_embedding():
    body = build_generic(
        "rows",
        "mk",
        {"ids": ("24xi64", "m")},
        ("24x32xf32", "m, k"),
        "%i = arith.index_cast %a : i64 to index; %k = linalg.index 1 : index; "
        "%y = tensor.extract %table[%i, %k] : tensor<50x32xf32>",
    )
    body += """
  %w = tensor.extract_slice %weights[2, 1] [32, 8] [1, 2] : tensor<36x20xf32> to tensor<32x8xf32>"""
    body += build_named_op("r", "matmul", {"rows": "24x32xf32", "w": "32x8xf32"}, "24x8xf32")
    return build_function(
        {"ids": "24xi64", "table": "50x32xf32", "weights": "36x20xf32"}, {"r": "24x8xf32"}, body
    )


def _build_normalized():
    x, row = "12x200xf32", "12xf32"
    square = "%p = arith.mulf %a, %a : f32; %y = arith.addf %p, %out : f32"
    body = build_generic("norm", "mk", {"x": (x, "m, k")}, (row, "m"), square)
    body += build_generic(
        "r",
        "mk",
        {"x": (x, "m, k"), "norm": (row, "m"), "variance": ("200xf32", "k")},
        (x, "m, k"),
        "%n = arith.constant 200.0 : f32; %mean = arith.divf %b, %n : f32; "
        "%s = math.rsqrt %mean : f32; "
        "%t = math.sqrt %c : f32; %u = arith.mulf %a, %s : f32; %y = arith.divf %u, %t : f32",
    )
    return build_function({"x": x, "variance": "200xf32"}, {"r": x}, body)


def build_argmax_program(m=40, n=30, k=24):
    operands, spec, body = build_matmul(m, n, k, "f32")
    body += build_fill("lowest", f"{m}xf32", "0xFF800000") + build_fill("first", f"{m}xi32")
    body += f"""
  %best, %r = linalg.generic {{iterator_types = ["parallel", "reduction"], indexing_maps = [
      affine_map<(m, n) -> (m, n)>, affine_map<(m, n) -> (m)>, affine_map<(m, n) -> (m)>]}}
      ins(%sum : {to_type(spec)}) outs(%lowest, %first : tensor<{m}xf32>, tensor<{m}xi32>) {{
  ^bb0(%a: f32, %top: f32, %place: i32):
    %n = linalg.index 1 : index
    %here = arith.index_cast %n : index to i32
    %more = arith.maximumf %a, %top : f32
    %wins = arith.cmpf ogt, %a, %top : f32
    %where = arith.select %wins, %here, %place : i32
    linalg.yield %more, %where : f32, i32
  }} -> (tensor<{m}xf32>, tensor<{m}xi32>)"""
    return build_function(operands, {"r": f"{m}xi32"}, body)


def _build_dynamic():
    body = """
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %m = tensor.dim %lhs, %c0 : tensor<?x?xf32>
  %n = tensor.dim %rhs, %c1 : tensor<?x?xf32>"""
    operands = {"lhs": "?x?xf32", "rhs": "?x?xf32"}
    body += build_named_op("r", "matmul", operands, "?x?xf32", sizes="%m, %n")
    return build_function(operands, {"r": "?x?xf32"}, body)


_LOOP = """
util.global private @weights = dense<[[1.5, -2.0], [0.25, 3.0]]> : tensor<2x2xf32>
util.global private @start : tensor<6x2xf32>
util.initializer {
  %start = arith.constant dense<0.75> : tensor<6x2xf32>
  util.global.store %start, @start : tensor<6x2xf32>
  util.return
}
func.func private @step(%x: tensor<6x2xf32>, %sum: tensor<6x2xf32>) -> tensor<6x2xf32> {
  %w = util.global.load @weights : tensor<2x2xf32>
  %r = linalg.matmul ins(%x, %w : tensor<6x2xf32>, tensor<2x2xf32>)
      outs(%sum : tensor<6x2xf32>) -> tensor<6x2xf32>
  return %r : tensor<6x2xf32>
}
func.func @main(%x: tensor<6x8xf32>) -> tensor<6x2xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %start = util.global.load @start : tensor<6x2xf32>
  %r = scf.for %i = %c0 to %c4 step %c1 iter_args(%sum = %start) -> tensor<6x2xf32> {
    %at = affine.apply affine_map<(i) -> (i * 2)>(%i)
    %part = tensor.extract_slice %x[0, %at] [6, 2] [1, 1] : tensor<6x8xf32> to tensor<6x2xf32>
    %next = func.call @step(%part, %sum) : (tensor<6x2xf32>, tensor<6x2xf32>) -> tensor<6x2xf32>
    scf.yield %next : tensor<6x2xf32>
  }
  return %r : tensor<6x2xf32>
}
"""

_COMPLEX = """
!t = tensor<9x9xcomplex<f32>>
func.func @main(%a: !t, %b: !t, %c: !t) -> !t {
  %r = linalg.matmul ins(%a, %b : !t, !t) outs(%c : !t) -> !t
  return %r : !t
}
"""

_GATHER_SCATTER = """
func.func @main(%table: tensor<20x6xf32>, %from: tensor<9xi32>, %to: tensor<9xi32>,
                %into: tensor<12x6xf32>) -> tensor<12x6xf32> {
  %e = tensor.empty() : tensor<9x6xf32>
  %rows = iree_linalg_ext.gather dimension_map = [0]
      ins(%table, %from : tensor<20x6xf32>, tensor<9xi32>) outs(%e : tensor<9x6xf32>)
          -> tensor<9x6xf32>
  %r = iree_linalg_ext.scatter dimension_map = [0] unique_indices(true)
      ins(%rows, %to : tensor<9x6xf32>, tensor<9xi32>) outs(%into : tensor<12x6xf32>) {
  ^bb0(%new: f32, %old: f32):
    %y = arith.subf %new, %old : f32
    iree_linalg_ext.yield %y : f32
  } -> tensor<12x6xf32>
  return %r : tensor<12x6xf32>
}
"""


def _build_pooled():
    steps = "{dilations = dense<1> : tensor<2xi64>, strides = dense<2> : tensor<2xi64>}"
    body = "\n  %window = tensor.empty() : tensor<3x3xf32>"
    operands = {"x": "1x9x9x4xf32", "window": "3x3xf32"}
    body += build_named_op("r", "pooling_nhwc_max", operands, "1x4x4x4xf32", steps, "0xFF800000")
    return build_function({"x": "1x9x9x4xf32"}, {"r": "1x4x4x4xf32"}, body)


def _build_skewed_map():
    views = {"x": ("20x10xi32", "2 * i + j, j"), "z": ("6x10xi32", "i, j")}
    body = build_generic("r", "ij", views, ("6x10xi32", "i, j"), "%y = arith.remsi %a, %b : i32")
    return build_function({"x": "20x10xi32", "z": "6x10xi32"}, {"r": "6x10xi32"}, body)


_QUANTIZE = (
    "%v = arith.addf %a, %b : f32; %step = arith.constant 0.03 : f32; "
    "%q = arith.divf %v, %step : f32; "
    "%n = math.roundeven %q : f32; %low = arith.constant -128.0 : f32; "
    "%high = arith.constant 127.0 : f32; "
    "%t = arith.maximumf %n, %low : f32; %u = arith.minimumf %t, %high : f32; "
    "%y = arith.fptosi %u : f32 to i8"
)
# Adding 1 avoids the subnormals, which IREE rounds wrongly on the CPU.
_TO_FP8 = (
    "%gain = arith.constant 400.0 : f32; %v = arith.mulf %a, %gain : f32; "
    "%w = arith.addf %v, %b : f32; %m = math.absf %w : f32; %one = arith.constant 1.0 : f32; "
    "%z = arith.addf %m, %one : f32; %y = arith.truncf %z : f32 to f8E4M3FN"
)

SAMPLES = {
    "dequantized": Sample(
        build_dequantized_program(),
        (("subf %f, %c", "addf %f, %c"), ("mulf %s, %b", "mulf %s, %c")),
    ),
    "several_dimensions": Sample(_build_several_dimensions(), (("(g, h, n, k)", "(g, h, k, n)"),)),
    "gelu": Sample(
        build_epilogue_program(GELU, "f16"), (("0.70710678", "0.707"), ("math.erf", "math.tanh"))
    ),
    "convolution": Sample(
        _build_convolution(),
        (
            ("low[0, 1, 1, 0] high[0, 1, 1, 0]", "low[0, 1, 2, 0] high[0, 1, 0, 0]"),
            ("0.0 : f16", "0.01 : f16"),
        ),
    ),
    "gated": Sample(_build_gated(), (("negf %a", "negf %b"), ("1.0 : f32", "1.002 : f32"))),
    "attention": Sample(
        build_attention_program(), (("0.1875", "0.2"), ("%q, %k, %v,", "%q, %v, %k,"))
    ),
    "masked_attention": Sample(build_attention_program(mask="f16"), (("0.1875", "0.2"),)),
    "softmax": Sample(_build_softmax(), (("dimension(1)", "dimension(0)"),)),
    "packed": Sample(_build_packed(), (("0 : i8", "1 : i8"),)),
    "requantized": Sample(
        _build_requantized(), (("-7 : i32", "-6 : i32"), ("127 : i32", "126 : i32"))
    ),
    "quantized": Sample(
        build_epilogue_program(_QUANTIZE, "i8"), (("math.roundeven", "math.floor"),)
    ),
    "to_fp8": Sample(build_epilogue_program(_TO_FP8, "f8E4M3FN"), (("400.0", "396.0"),)),
    "embedding": Sample(
        _build_embedding(), (("[2, 1] [32, 8]", "[3, 1] [32, 8]"), ("[1, 2] :", "[1, 1] :"))
    ),
    "normalized": Sample(_build_normalized(), (("200.0", "199.0"),)),
    "argmax": Sample(build_argmax_program(), (("ogt", "oge"),)),
    "dynamic": Sample(_build_dynamic(), (("0.0 : f32", "0.001 : f32"),)),
    "loop": Sample(_LOOP, (("(i * 2)", "(i)"), ("0.25, 3.0", "0.25, 3.001"), ("0.75", "0.0"))),
    "complex": Sample(_COMPLEX, (("ins(%a, %b", "ins(%b, %a"),)),
    "gather_scatter": Sample(_GATHER_SCATTER, (("subf %new, %old", "subf %old, %new"),)),
    "pooled": Sample(_build_pooled(), (("0xFF800000", "0.0"),)),
    "skewed_map": Sample(_build_skewed_map(), (("2 * i + j", "i + j"), ("remsi", "remui"))),
}
