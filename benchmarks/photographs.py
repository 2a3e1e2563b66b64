"""Photographs: accuracy and time beside fine-tuning, the backbones beside their references, growth.

Usage: python -m benchmarks.photographs accuracy backbones scaling --trials DATA/trials

It takes about a quarter of an hour, and needs the Hugging Face Hub.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.command_line import run_python
from benchmarks.timing import best_seconds, duration, print_table
from downslope.backbones import hub
from downslope.backbones.choice import images_for
from downslope.data.images.folders import find_labelled

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

SETS = ("ants-bees", "flowers", "steel", "cifar-sample")
BATCH = 16
MEANS, DEVIATIONS = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
IN_PYTHON = """
import sys
import downslope as ds
from downslope.data.images.folders import find_labelled
training, test, _ = find_labelled(sys.argv[1])
model = ds.ImageClassifier(effort=float(sys.argv[2]), random_state=0).fit(*training)
print(model.score(*test))
"""
# One epoch of the head alone and three of everything, as fastai does. Each picture is decoded once.
FINE_TUNING = f"""
import sys, timm, torch
from torchvision import datasets, transforms as T
torch.manual_seed(0)
read = T.Compose([T.Resize((224, 224)), T.ToTensor(), T.Normalize({MEANS}, {DEVIATIONS})])
def tensors(part):
    X, y = zip(*datasets.ImageFolder(sys.argv[1] + part, read))
    return torch.stack(X).to(memory_format=torch.channels_last), torch.tensor(y)
X, y = tensors("/train")
model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=int(y.max()) + 1)
model.to(memory_format=torch.channels_last)
for epochs, trained in ((1, model.fc), (3, model)):
    model.requires_grad_(False), trained.requires_grad_(True)
    rule = torch.optim.AdamW(trained.parameters(), fused=True)
    rates = torch.optim.lr_scheduler.OneCycleLR(rule, 2e-3, epochs * -(-len(y) // {BATCH}))
    for _ in range(epochs):
        for rows in torch.randperm(len(y)).split({BATCH}):
            torch.nn.functional.cross_entropy(model(X[rows]), y[rows]).backward()
            rule.step(), rates.step(), rule.zero_grad()
X, y = tensors("/test")
with torch.inference_mode():
    found = torch.cat([model.eval()(batch).argmax(1) for batch in X.split({BATCH})])
print((found == y).float().mean().item())
"""


def timed_accuracy(*arguments):
    started = time.perf_counter()
    printed = json.loads(subprocess.check_output([sys.executable, *map(str, arguments)]))
    accuracy = printed["metrics"]["accuracy"] if isinstance(printed, dict) else printed
    return f"{100 * (1 - accuracy):.1f}%, {time.perf_counter() - started:.1f} s"


def accuracy(folders):
    """Errors, and the times of whole processes. The weights and compiled kernels are cached."""
    ways = {
        "`downslope train`": lambda f: ("-m", "downslope", "train", f, "--json"),
        "`ImageClassifier`": lambda f: ("-c", IN_PYTHON, f, 1),
        "`--effort 0.1`": lambda f: ("-m", "downslope", "train", f, "--json", "--effort", 0.1),
        "`effort=0.1`": lambda f: ("-c", IN_PYTHON, f, 0.1),
        "`--backbone none`": lambda f: (
            "-m",
            "downslope",
            "train",
            f,
            "--json",
            "--backbone",
            "none",
        ),
    }
    rows = []
    for name, way in ways.items():
        timed_accuracy(*way(folders[2]))
        rows.append([name, *(timed_accuracy(*way(folder)) for folder in folders)])
    tuned = [timed_accuracy("-c", FINE_TUNING, folder) for folder in folders[:3]]
    print_table(["", *SETS], [*rows, ["ResNet-18, fine-tuned in PyTorch", *tuned, ""]])


def reference(name):
    """The publisher's implementation, from pixels to the features that Downslope takes."""
    import timm
    import torch
    import transformers

    class Features(torch.nn.Module):
        def __init__(self):
            super().__init__()
            if name == hub.ACCURATE:
                self.network = transformers.AutoModel.from_pretrained(name)
            else:
                self.network = timm.create_model(f"hf-hub:{name}", pretrained=True)
                for block in self.network.blocks[3]:
                    block.dw_mid.register_forward_hook(lambda *call: self.keep(call[2]))

        def keep(self, grid):
            self.means.append(grid.mean((2, 3)))

        def forward(self, pixels):
            x = ((pixels / 255 - torch.tensor(MEANS)) / torch.tensor(DEVIATIONS)).permute(
                0, 3, 1, 2
            )
            if name == hub.ACCURATE:
                tokens = self.network(x).last_hidden_state
                return torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1)
            x, self.means = self.network.bn1(self.network.conv_stem(x)), []
            for stage in self.network.blocks:
                self.keep(x := stage(x))
            return torch.cat(self.means, 1)

    return Features().eval().to(memory_format=torch.channels_last)


def in_batches(function, pixels, size):
    return np.concatenate([function(pixels[at : at + size]) for at in range(0, len(pixels), size)])


def backbones(folder, work):
    """Each peer gets the batch size that suits it best. ONNX Runtime runs PyTorch's export."""
    import onnxruntime
    import torch

    rows = []
    for name, count in ((hub.ACCURATE, 32), (hub.QUICK, 224)):
        images = images_for(find_labelled(folder).training.files[:count], name, 1.0)
        encoder, network = images.encoder, reference(name)
        pixels = images.pixels().reshape(-1, *encoder.pixels.shape)
        floats, file = pixels.astype(np.float32), str(work / "reference.onnx")
        example, axes = (torch.from_numpy(floats[:2]),), {"X": {0: "rows"}}
        torch.onnx.export(
            network, example, file, input_names=["X"], dynamic_axes=axes, dynamo=False
        )
        session = onnxruntime.InferenceSession(file)
        ways = [
            lambda X, encoder=encoder: encoder.transform(X).numbers,
            torch.inference_mode()(lambda X, network=network: network(torch.from_numpy(X)).numpy()),
            lambda X, session=session: session.run(None, {"X": X})[0],
        ]
        difference = abs(ways[0](pixels) - in_batches(ways[1], floats, 8)).max()
        for job, sizes in (("many", (4, 16, count)), ("one at a time", (1,))):
            inputs, own_sizes = (pixels, floats, floats), (sizes[-1:], sizes[:2], sizes[:2])
            rounds = [  # In turns, so that a slow minute of the host is slow for all.
                [
                    min(best_seconds(partial(in_batches, way, X, size), 1) for size in own)
                    for way, X, own in zip(ways, inputs, own_sizes, strict=True)
                ]
                for _ in range(3)
            ]
            seconds = np.min(rounds, axis=0)
            rows.append([name, job, *(duration(s / count) for s in seconds), f"{difference:.0e}"])
    print_table(
        ["Backbone", "Pictures", "Downslope", "PyTorch", "ONNX Runtime", "Difference"], rows
    )


def scaling(folder, work):
    """Random crops of real photographs, in two classes."""
    rng, (files, labels), rows = np.random.default_rng(0), find_labelled(folder).training, []
    for first, last in ((0, 5000), (5000, 20_000)):
        for number in range(first, last):
            file = work / "many" / labels[number % len(files)] / f"{number}.jpg"
            file.parent.mkdir(parents=True, exist_ok=True)
            with Image.open(files[number % len(files)]) as image:
                box = np.r_[rng.uniform(0, 0.3, 2), rng.uniform(0.7, 1, 2)] * np.tile(image.size, 2)
                image.convert("RGB").resize((400, 300), box=tuple(box)).save(file)
        seconds, peak = run_python("-m", "downslope", "train", str(work / "many"), "--json")
        rows.append([f"{last:,}", duration(seconds), f"{peak / 1e6:.0f} MB"])
    print_table(["JPEGs of 400 × 300", "`downslope train`", "Peak memory"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=["accuracy", "backbones", "scaling"])
    parser.add_argument("--trials", type=Path, required=True, help="the folder of the archives")
    options = parser.parse_args()
    trials = options.trials.resolve()
    with tempfile.TemporaryDirectory() as work, contextlib.chdir(work):  # for the saved models
        folders = [Path(work, name) for name in SETS]
        for folder in folders:
            with tarfile.open(trials / f"{folder.name}.tar.gz") as archive:
                archive.extractall(folder, filter="data")
        if "accuracy" in options.parts:
            accuracy(folders)
        if "scaling" in options.parts:  # A child's peak memory would include PyTorch's, if loaded.
            scaling(folders[0], Path(work))
        if "backbones" in options.parts:
            backbones(folders[0], Path(work))


if __name__ == "__main__":
    main()
