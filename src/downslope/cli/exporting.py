"""`downslope export`."""

from downslope._checks import InputError
from downslope.cli.arguments import Export
from downslope.cli.destinations import require_writable, writing
from downslope.estimators.files import open_model
from downslope.estimators.model import Model


def export(command: Export) -> None:
    if command.file.suffix.lower() != ".onnx":  # Swapped arguments must not replace the model.
        raise InputError(f"the file to write must end in .onnx, unlike {command.file}")
    require_writable({"the file": command.file}, [command.model])
    opened = open_model(command.model)
    try:
        with writing(command.file):
            if isinstance(opened, Model):
                opened.to_onnx(command.file, command.known_text_only)
            else:
                opened.to_onnx(command.file)
    except ModuleNotFoundError as error:
        raise InputError(str(error)) from None
