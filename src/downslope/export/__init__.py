"""Models and networks as ONNX files, made by tracing the NumPy code with which they predict."""

from importlib.util import find_spec

if find_spec("onnx") is None:
    raise ModuleNotFoundError(
        "export needs the package onnx; install it with: pip install 'downslope[onnx]'", name="onnx"
    )
