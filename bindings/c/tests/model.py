"""Writes a model for the C programs into a folder: y = x * [10, 20, 30], with those weights as external data."""

import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

model = onnx.parser.parse_model(
    '<ir_version: 10, opset_import: ["": 21]> g (float[n] x) => (float[3] y) { y = Mul(x, w) }'
)
model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([10, 20, 30]), "w"))
onnx.save(model, Path(sys.argv[1], "model.onnx"), save_as_external_data=True, location="weights", size_threshold=0)
