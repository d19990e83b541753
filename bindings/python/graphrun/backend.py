"""graphrun as an `onnx.backend`, which ONNX's own test runner takes. It needs the `onnx` package."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from .arrays import Array
from .errors import InvalidError
from .session import Session


class Prepared(base.BackendRep):
    def __init__(self, session: Session, graph: onnx.GraphProto) -> None:
        stored = {tensor.name for tensor in graph.initializer}
        self.session = session
        self.inputs = [port.name for port in graph.input if port.name not in stored]
        self.outputs = [port.name for port in graph.output]

    def run(self, inputs: Mapping[str, Any] | Sequence[Any] | Array, **_: Any) -> tuple[Any, ...]:
        """`inputs` are by name or in the model's order, and the outputs can be taken in either way."""
        if not isinstance(inputs, Mapping):
            listed = [inputs] if isinstance(inputs, np.ndarray) else inputs
            if len(listed) != len(self.inputs):
                raise InvalidError(f"the model has {len(self.inputs)} inputs, and {len(listed)} were given")
            inputs = dict(zip(self.inputs, listed, strict=True))
        results = self.session.run(inputs)
        return base.namedtupledict("Outputs", self.outputs)(*(results[name] for name in self.outputs))


def prepare(model: onnx.ModelProto, device: str = "CPU", **options: Any) -> Prepared:
    """`options` are those of `Session`, but for `vulkan_device` in place of its `device`."""
    if not supports_device(device):
        raise InvalidError(f"graphrun takes tensors from the CPU, and not from {device}")
    session = Session(model.SerializeToString(), device=options.pop("vulkan_device", None), **options)
    return Prepared(session, model.graph)


def run_model(model: onnx.ModelProto, inputs: Any, device: str = "CPU", **options: Any) -> tuple[Any, ...]:
    return prepare(model, device, **options).run(inputs)


def run_node(node: onnx.NodeProto, inputs: Sequence[Array], device: str = "CPU", **options: Any) -> tuple[Any, ...]:
    helper, opset = onnx.helper, options.pop("opset_version", onnx.defs.onnx_opset_version())
    options.pop("outputs_info", None)
    given = dict(zip(filter(None, node.input), inputs, strict=True))
    ports = [
        helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape) for n, a in given.items()
    ]
    graph = helper.make_graph([node], "node", ports, [onnx.ValueInfoProto(name=name) for name in node.output if name])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid(node.domain, opset)])
    return run_model(onnx.shape_inference.infer_shapes(model), given, device, **options)


def supports_device(device: str) -> bool:
    """ONNX knows only CPU and CUDA, as places for tensors. These are on the CPU, whichever GPU runs the model."""
    return device.partition(":")[0] == "CPU"
