"""Convert an .onnx file to MLIR with the installed release's importer."""

import math
from pathlib import Path
from typing import Any

from iree.compiler import ir
lazy import onnx
lazy from iree.compiler.extras import onnx_importer

from mmacheck.frontend.protocol import ONNX_ENTRY
from mmacheck.model import UsageError

# IREE converts many ops only in the form that they have since this opset.
_MIN_OPSET = 17
_MAX_INFERRED_ELEMENTS = 1024  # Shape inference reads the data of sizes and axes.


def import_onnx(path: Path, name: str) -> str:
    """Return the model at `path` as the function `ONNX_ENTRY`. Messages call the file `name`."""
    try:
        model = onnx.load(path)
        (opset,) = (each.version for each in model.opset_import if each.domain in ("", "ai.onnx"))
        weights = _detach_weights(model)
        if opset < _MIN_OPSET:
            model = onnx.version_converter.convert_version(model, _MIN_OPSET)
        model.graph.name = ONNX_ENTRY
        model = onnx.shape_inference.infer_shapes(model, data_prop=True)
        for tensor in model.graph.initializer:
            if tensor.name in weights:
                tensor.raw_data = weights.pop(tensor.name)
        info = onnx_importer.ModelInfo(model)
        module = info.create_module(context=ir.Context()).operation
        onnx_importer.NodeImporter.define_function(info.main_graph, module).import_all()
    except ImportError:
        raise UsageError(f"{name} needs the onnx package: pip install 'mmacheck[onnx]'") from None
    except Exception as error:  # Protobuf, ONNX and the importer each have their own types.
        reason = str(error).partition("\n")[0][:300]
        raise UsageError(f"{name} cannot be imported as an ONNX model: {reason}") from None
    return str(module.get_asm())


def _detach_weights(model: Any) -> dict[str, bytes]:
    """Remove the data of the large initializers of `model`, and return it by name.

    ONNX's tools copy a model several times, and cannot serialize one of over 2 GiB.
    """
    weights = {}
    for tensor in model.graph.initializer:
        if math.prod(tensor.dims) > _MAX_INFERRED_ELEMENTS and tensor.HasField("raw_data"):
            weights[tensor.name] = tensor.raw_data
            tensor.ClearField("raw_data")
    return weights
