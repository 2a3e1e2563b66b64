"""Run a traced function of images on ONNX Runtime."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from downslope._checks import Array
from downslope.export.graph import OnnxGraph
from downslope.export.symbols import Symbol

# Otherwise its official builds report their use to Microsoft. It reads this when it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime


def compiled(
    function: Callable[[Any], Any], shape: Sequence[int], threads: int
) -> Callable[[Array], Array]:
    """`function` of rows that each have this `shape`, in float32."""
    graph, options = OnnxGraph(), onnxruntime.SessionOptions()
    output = function(Symbol.input(graph, "X", np.float32, shape))
    graph.add_output("output", output.name, output.example)
    options.intra_op_num_threads = threads
    # Between runs, the cores are needed for reading pictures.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(graph.serialized({}), options, ["CPUExecutionProvider"])
    return lambda rows: session.run(None, {"X": rows.reshape(-1, *shape).astype(np.float32)})[0]
