"""ONNX models with seeded random weights, in the structure of well-known networks."""

import itertools
import math
import re

import numpy as np
import onnx
from onnx import helper, numpy_helper

from mmacheck.frontend.onnx_import import import_onnx


class GraphBuilder:
    def __init__(self, dtype):
        self.dtype, self.generator = np.dtype(dtype), np.random.default_rng(0)
        self.nodes, self.inputs, self.outputs, self.initializers = [], [], [], []
        self._names = (f"t{index}" for index in itertools.count())

    def add_input(self, shape, dtype=None):
        self.inputs.append(self._describe(name := next(self._names), shape, dtype))
        return name

    def add_output(self, name, shape):
        self.outputs.append(self._describe(name, shape, None))

    def add_constant(self, values, dtype=None):
        array = np.asarray(values, dtype or self.dtype)
        self.initializers.append(numpy_helper.from_array(array, name := next(self._names)))
        return name

    def add_weight(self, shape, fan_in=1, mean=0):
        return self.add_constant(self.generator.normal(mean, 1 / math.sqrt(fan_in), shape))

    def add_node(self, kind, *inputs, **attributes):
        self.nodes.append(helper.make_node(kind, inputs, [name := next(self._names)], **attributes))
        return name

    def save_model(self, path):
        graph = helper.make_graph(self.nodes, "main", self.inputs, self.outputs, self.initializers)
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
        return path

    def _describe(self, name, shape, dtype):
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype or self.dtype))
        return helper.make_tensor_value_info(name, element, shape)


def save_perceptron(path, layer_count=12, width=16, rows=4, dtype=np.float32):
    """Save residual layers x + tanh(x W + b). Every layer has its own weights."""
    graph = GraphBuilder(dtype)
    x = graph.add_input([rows, width])
    for _ in range(layer_count):
        y = graph.add_node("MatMul", x, graph.add_weight([width, width], width))
        y = graph.add_node("Tanh", graph.add_node("Add", y, graph.add_weight([width], 4)))
        x = graph.add_node("Add", x, y)
    graph.add_output(x, [rows, width])
    return graph.save_model(path)


def save_resnet(path, widths=(8, 16, 32, 64), image_size=64):
    """Save a network with the layers of ResNet-18, whose own `widths` are 64 to 512."""
    graph = GraphBuilder(np.float32)

    def add_convolution(x, channels, filters, size, stride):
        weight = graph.add_weight([filters, channels, size, size], channels * size * size / 2)
        y = graph.add_node("Conv", x, weight, pads=[size // 2] * 4, strides=[stride] * 2)
        scale, bias, mean, variance = (graph.add_weight([filters], 100, m) for m in (0.8, 0, 0, 1))
        return graph.add_node("BatchNormalization", y, scale, bias, mean, variance)

    x = graph.add_input([1, 3, image_size, image_size])
    x = graph.add_node("Relu", add_convolution(x, 3, channels := widths[0], 7, 2))
    x = graph.add_node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for filters in (width for width in widths for _ in range(2)):
        stride = 1 if filters == channels else 2
        y = graph.add_node("Relu", add_convolution(x, channels, filters, 3, stride))
        y = add_convolution(y, filters, filters, 3, 1)
        shortcut = x if stride == 1 else add_convolution(x, channels, filters, 1, stride)
        x, channels = graph.add_node("Relu", graph.add_node("Add", y, shortcut)), filters
    x = graph.add_node("Flatten", graph.add_node("GlobalAveragePool", x))
    x = graph.add_node(
        "Gemm", x, graph.add_weight([channels, 100], channels), graph.add_weight([100])
    )
    graph.add_output(x, [1, 100])
    return graph.save_model(path)


def save_encoder(path, layer_count=2, width=32, head_count=2, token_count=8):
    """Save an f32 encoder with the layers of BERT and MiniLM. It takes token ids and a mask."""
    graph, head = GraphBuilder(np.float32), width // head_count
    add_node = graph.add_node

    def add_linear(x, rows, columns):
        product = add_node("MatMul", x, graph.add_weight([rows, columns], rows))
        return add_node("Add", product, graph.add_weight([columns], 16))

    def add_norm(x):
        scale, bias = (graph.add_weight([width], 100, mean) for mean in (1, 0))
        return add_node("LayerNormalization", x, scale, bias, epsilon=1e-5)

    def add_heads(x, permutation):
        shape = graph.add_constant([token_count, head_count, head], np.int64)
        heads = add_node("Reshape", add_linear(x, width, width), shape)
        return add_node("Transpose", heads, perm=permutation)

    ids, mask = (graph.add_input([token_count], np.int64) for _ in range(2))
    x = add_norm(add_node("Gather", graph.add_weight([64, width]), ids))
    one = graph.add_constant(1)
    padding = add_node("Sub", one, add_node("Cast", mask, to=onnx.TensorProto.FLOAT))
    padding = add_node("Mul", padding, graph.add_constant(-1e4))
    for _ in range(layer_count):
        y = add_node("MatMul", add_heads(x, [1, 0, 2]), add_heads(x, [1, 2, 0]))
        y = add_node("Add", add_node("Div", y, graph.add_constant(head**0.5)), padding)
        y = add_node("MatMul", add_node("Softmax", y), add_heads(x, [1, 0, 2]))
        y = add_node("Transpose", y, perm=[1, 0, 2])
        y = add_node("Reshape", y, graph.add_constant([token_count, width], np.int64))
        x = add_norm(add_node("Add", x, add_linear(y, width, width)))
        y = add_linear(x, width, 2 * width)
        erf = add_node("Erf", add_node("Div", y, graph.add_constant(2**0.5)))
        y = add_node("Mul", add_node("Mul", y, add_node("Add", erf, one)), graph.add_constant(0.5))
        x = add_norm(add_node("Add", x, add_linear(y, 2 * width, width)))
    graph.add_output(x, [token_count, width])
    return graph.save_model(path)


def save_decoder(path, layer_count=4, width=64, head_count=4, token_count=8, past_count=24):
    """Save an f16 decoder that takes token ids and a KV cache, and returns logits.

    `path` is an MLIR file, since ONNX cannot say that the cache is written in place.
    """
    graph, head, total = GraphBuilder(np.float16), width // head_count, past_count + token_count
    add_node, vocabulary_size = graph.add_node, 128

    def add_linear(x, rows, columns):
        return add_node("MatMul", x, graph.add_weight([rows, columns], rows))

    def add_norm(x):
        wide = add_node("Cast", x, to=onnx.TensorProto.FLOAT)
        mean = add_node("ReduceMean", add_node("Mul", wide, wide), axes=[-1])
        root = add_node("Sqrt", add_node("Add", mean, graph.add_constant(1e-5, np.float32)))
        narrow = add_node("Cast", add_node("Div", wide, root), to=onnx.TensorProto.FLOAT16)
        return add_node("Mul", narrow, graph.add_weight([width], 100, 1))

    def add_heads(x):
        shape = graph.add_constant([token_count, head_count, head], np.int64)
        return add_node(
            "Transpose", add_node("Reshape", add_linear(x, width, width), shape), perm=[1, 0, 2]
        )

    ids = graph.add_input([token_count], np.int64)
    x = add_node("Gather", graph.add_weight([vocabulary_size, width]), ids)
    mask = graph.add_constant(np.triu(np.full([token_count, total], -np.inf), past_count + 1))
    slots = np.stack(np.mgrid[:head_count, past_count:total], axis=-1)
    slots = graph.add_constant(slots, np.int64)
    for _ in range(layer_count):
        normalized = add_norm(x)
        keys, values = (
            add_node(
                "ScatterND",
                graph.add_input([head_count, total, head]),
                slots,
                add_heads(normalized),
            )
            for _ in range(2)
        )
        for cache in (keys, values):
            graph.add_output(cache, [head_count, total, head])
        y = add_node("MatMul", add_heads(normalized), add_node("Transpose", keys, perm=[0, 2, 1]))
        y = add_node("Add", add_node("Mul", y, graph.add_constant(head**-0.5)), mask)
        y = add_node(
            "Transpose", add_node("MatMul", add_node("Softmax", y), values), perm=[1, 0, 2]
        )
        y = add_node("Reshape", y, graph.add_constant([token_count, width], np.int64))
        normalized = add_norm(x := add_node("Add", x, add_linear(y, width, width)))
        gate, up = (add_linear(normalized, width, 2 * width) for _ in range(2))
        y = add_node("Mul", add_node("Mul", gate, add_node("Sigmoid", gate)), up)
        x = add_node("Add", x, add_linear(y, 2 * width, width))
    graph.add_output(
        add_linear(add_norm(x), width, vocabulary_size), [token_count, vocabulary_size]
    )
    text = import_onnx(graph.save_model(path.with_suffix(".onnx")), path.name)
    path.write_text(overwrite_caches(text, 2 * layer_count))
    return path


def overwrite_caches(text, cache_count):
    """Store the first `cache_count` results of `text` in the arguments after the first."""
    signature = re.search(r"@main\((%arg0: \S+), %arg1: (\S+), .*?\) -> \(.*, (\S+)\)(.*\n)", text)
    ids, value_type, logits_type, attributes = signature.groups()
    end = re.search(r"return (.*) : .*", text)
    *caches, logits = end[1].split(", ")
    cache_type, numbers = value_type.replace("vtensor", "tensor"), range(1, cache_count + 1)
    parameters = "".join(f", %cache{n}: {cache_type}" for n in numbers)
    loads = "".join(f"%arg{n} = torch.copy.to_vtensor %cache{n} : {value_type}\n" for n in numbers)
    stores = "".join(
        f"torch.overwrite.tensor.contents {value} overwrites %cache{n}"
        f" : {value_type}, {cache_type}\n"
        for n, value in zip(numbers, caches, strict=True)
    )
    text = text.replace(end[0], f"{stores}return {logits} : {logits_type}")
    return text.replace(
        signature[0], f"@main({ids}{parameters}) -> {logits_type}{attributes}{loads}"
    )


SAVERS = {
    "encoder.onnx": save_encoder,
    "resnet.onnx": save_resnet,
    "decoder.mlir": save_decoder,
}


def save_named_model(path, **sizes):
    """Save the model that the file name of `path` selects in `SAVERS`."""
    return SAVERS[path.name](path, **sizes)
