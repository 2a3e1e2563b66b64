import numpy as np
import onnx
import onnxruntime
import pytest


class Served:
    """An exported file, checked against the standard and opened by ONNX Runtime."""

    def __init__(self, path):
        self.file = onnx.load(path)
        onnx.checker.check_model(self.file, full_check=True)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self.session = onnxruntime.InferenceSession(path, options)
        self.inputs = {given.name: given.type for given in self.session.get_inputs()}
        self.operators = [node.op_type for node in self.file.graph.node]

    def __call__(self, X):
        dtypes = {"tensor(string)": object, "tensor(double)": float, "tensor(float)": np.float32}
        columns = {"X": X} if isinstance(X, np.ndarray) else X
        feed = {name: np.asarray(columns[name], dtypes[kind]) for name, kind in self.inputs.items()}
        names = [output.name for output in self.session.get_outputs()]
        return dict(zip(names, self.session.run(None, feed), strict=True))


@pytest.fixture
def serve(tmp_path):
    def exported(model, **options):
        model.to_onnx(tmp_path / "model.onnx", **options)
        return Served(tmp_path / "model.onnx")

    return exported
