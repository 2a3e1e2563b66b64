import numpy as np
import pytest
import reference_backbones
from PIL import Image

from downslope.backbones import hub
from downslope.backbones.backbone import Backbone


@pytest.fixture(scope="session")
def folders(tmp_path_factory):
    return reference_backbones.write_folders(tmp_path_factory.mktemp("weights"))


@pytest.fixture
def published(monkeypatch, folders):
    """Tiny weights under the published names. Remove a name, and it cannot be had."""
    offered = {hub.ACCURATE: folders["dinov2"], hub.QUICK: folders["mobilenet"]}

    def fetched(name):
        if name not in offered:
            raise hub.UnavailableError("404")
        return Backbone.read(name, offered[name] / "model.safetensors")

    monkeypatch.setattr(hub, "fetched", fetched)
    return offered


@pytest.fixture
def fruit(tmp_path, monkeypatch):
    """The files in fruit/, and their labels: a red or a green patch on blotches."""
    monkeypatch.chdir(tmp_path)
    rng, files, labels = np.random.default_rng(0), [], ["lime", "사과"] * 40
    for number, label in enumerate(labels):
        blotches = rng.integers(60, 160, (6, 8, 3), np.uint8)
        blotches[:3, :4] = (0, 255, 0) if label == "lime" else (255, 0, 0)
        files.append(tmp_path / "fruit" / label / f"{number:02}.png")
        files[-1].parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(blotches).resize((120, 90)).save(files[-1])
    return files, np.array(labels)
