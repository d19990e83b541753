"""Running an ONNX model with the `graphrun` command, and building small ones."""

import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx
import safetensors.numpy
from onnx import helper, numpy_helper

COMMAND = os.environ.get("GRAPHRUN", "graphrun")


def run(model, inputs):
    with tempfile.TemporaryDirectory() as name:
        path, given, results = (Path(name, file) for file in ["model.onnx", "in.safetensors", "out.safetensors"])
        path.write_bytes(model.SerializeToString())
        safetensors.numpy.save_file({name: np.array(array, order="C") for name, array in inputs.items()}, given)
        subprocess.run([COMMAND, path, *(["-i", given] if inputs else []), "-o", results], check=True)
        return safetensors.numpy.load_file(results)


def single(op, inputs, outputs, constants=(), domain="com.microsoft", **attributes):
    """A model of one node, and its inputs. `inputs` may hold None, and those at `constants` become initializers."""
    names = ["" if array is None else f"in{index}" for index, array in enumerate(inputs)]
    stored = [numpy_helper.from_array(inputs[index], names[index]) for index in constants]
    given = {name: inputs[index] for index, name in enumerate(names) if name and index not in constants}
    ports = [helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape) for n, a in given.items()]
    node = helper.make_node(op, names, outputs, domain=domain, **attributes)
    graph = helper.make_graph([node], op, ports, [onnx.ValueInfoProto(name=name) for name in outputs if name], stored)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), given
