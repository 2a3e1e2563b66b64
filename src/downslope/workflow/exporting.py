"""Write a saved model or network as an ONNX file."""

from pathlib import Path

from downslope._checks import InputError
from downslope.estimators.files import open_model
from downslope.estimators.model import Model
from downslope.estimators.onnx import export_model
from downslope.workflow.destinations import require_writable, writing


def export(model_path: str, file: Path, known_text_only: bool) -> None:
    if file.suffix.lower() != ".onnx":  # Swapped arguments must not replace the model.
        raise InputError(f"the file to write must end in .onnx, unlike {file}")
    require_writable({"the file": file}, [model_path])
    opened = open_model(model_path)
    with writing(file):
        if isinstance(opened, Model):
            export_model(opened, file, known_text_only)
        else:
            opened.to_onnx(file)
