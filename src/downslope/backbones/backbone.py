"""A pretrained network's weights, and its forward pass from pixels to features."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.numpy

from downslope._checks import Array, InputError
from downslope.backbones.dinov2 import DINOV2
from downslope.backbones.mobilenet import MOBILENET
from downslope.backbones.parts import Architecture, Pooled

ARCHITECTURES = {"dinov2": DINOV2, "mobilenetv4": MOBILENET}  # Model files hold these names.
WEIGHTS_FILE = "model.safetensors"

# Both were trained on colours that were standardised with ImageNet's figures.
_MEANS = np.array([0.485, 0.456, 0.406], np.float32)[:, None, None]
_DEVIATIONS = np.array([0.229, 0.224, 0.225], np.float32)[:, None, None]
_UNUSED = re.compile(r"^classifier\.|_head\.|mask_token|num_batches_tracked")


@dataclass(frozen=True, eq=False, repr=False)
class Backbone:
    name: str
    architecture: str
    weights: dict[str, Array]
    width: int  # how many features it gives

    @classmethod
    def read(cls, name: str, file: Path) -> Self:
        """Weights under their published names, which also tell the architecture and its depth."""
        try:
            stored = safetensors.numpy.load_file(file)
        except (OSError, TypeError, safetensors.SafetensorError) as error:
            raise InputError(f"{file} cannot be read as a backbone's weights: {error}") from None
        used = sorted(key for key in stored if not _UNUSED.search(key))
        weights = {key: stored[key].astype(np.float32, copy=False) for key in used}
        try:
            [kind] = [kind for kind, a in ARCHITECTURES.items() if a.first_weight in weights]
            return cls(name, kind, weights, _checked_width(ARCHITECTURES[kind], weights))
        except (KeyError, ValueError) as error:
            raise InputError(
                f"{file} is not DINOv2 as transformers saves it, or MobileNetV4-Conv-Small as timm"
                " does"
            ) from error

    def forward(self, planes: Any) -> list[Pooled]:
        """`planes` is a symbol for rows × 1 or 3 colours × height × width, from 0 to 1."""
        standardized = planes * (1 / _DEVIATIONS) - _MEANS / _DEVIATIONS
        return ARCHITECTURES[self.architecture].forward(standardized, self.weights)


class _Watched(dict[str, Array]):
    """Weights that know which of them have not been read."""

    def __init__(self, weights: dict[str, Array]) -> None:
        super().__init__(weights)
        self.unread = set(weights)

    def __getitem__(self, key: str) -> Array:
        self.unread.discard(key)
        return super().__getitem__(key)


def _checked_width(architecture: Architecture, weights: dict[str, Array]) -> int:
    """A variant with further layers would run without them, and give wrong features."""
    from downslope.export.graph import OnnxGraph
    from downslope.export.symbols import Symbol

    watched, side = _Watched(weights), architecture.step
    pooled = architecture.forward(Symbol.input(OnnxGraph(), "X", "f4", (3, side, side)), watched)
    if watched.unread:
        raise KeyError(min(watched.unread))
    return sum(part.features.shape[1] for part in pooled)
