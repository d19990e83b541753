"""Small graphs and models."""

import ctypes
import os
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import graphrun

ROOT = Path(__file__).parents[3]


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


class HeapInfo(ctypes.Structure):
    """glibc's `mallinfo2`."""

    NAMES = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"
    _fields_ = [(name, ctypes.c_size_t) for name in NAMES.split()]


def heap_bytes():
    """Those in use. Where threads come and go, their arenas keep freed pages resident."""
    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = HeapInfo
    info = mallinfo2()
    return info.uordblks + info.hblkhd


def bytes_leaked_by(work, calls, measure=resident_bytes):
    """For each call, in the median tenth of them. A leak grows in every tenth, and an allocator's own steps do not."""
    sizes = [measure()]
    for _ in range(10):
        for _ in range(calls // 10):
            work()
        sizes.append(measure())
    return np.median(np.diff(sizes)) / (calls // 10)


def session_of(folder, inputs, nodes, outputs=("y",), sections="", **options):
    """`inputs` maps each name to a dtype and a shape, as in `F32, shape: [2]`."""
    declared = ", ".join(f'"{name}": (dtype: {form})' for name, form in inputs.items())
    listed = ", ".join(f'"{name}"' for name in outputs)
    path = folder / "graph.ron"
    path.write_text(f"(version: 1, {sections} inputs: {{ {declared} }}, nodes: {{ {nodes} }}, outputs: [{listed}])")
    return graphrun.Session(path, **options)


def single(op, inputs, outputs, constants=(), domain="com.microsoft", version=21, **attributes):
    """A model of one node, and its inputs. `inputs` may hold None, and those at `constants` become initializers."""
    names = ["" if array is None else f"in{index}" for index, array in enumerate(inputs)]
    stored = [numpy_helper.from_array(inputs[index], names[index]) for index in constants]
    given = {name: inputs[index] for index, name in enumerate(names) if name and index not in constants}
    ports = [
        helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape) for n, a in given.items()
    ]
    node = helper.make_node(op, names, outputs, domain=domain, **attributes)
    graph = helper.make_graph([node], op, ports, [onnx.ValueInfoProto(name=name) for name in outputs if name], stored)
    opsets = [helper.make_opsetid("", version), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), given
