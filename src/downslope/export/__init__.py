"""Models and networks as ONNX files, made by tracing the NumPy code with which they predict."""

from downslope.export import operators  # noqa: F401 (It teaches symbols the functions of NumPy.)
