"""Images for `train`: a folder of pictures, and arrays or tables that turn out to hold pixels."""

from dataclasses import replace

import numpy as np

from downslope._checks import InputError
from downslope.cli.arguments import Train
from downslope.cli.examples import LabelledRows
from downslope.cli.terminal import Transcript
from downslope.cli.train.datasets import TrainingData, array_dataset, read_dataset
from downslope.data.arrays import Arrays
from downslope.data.columns.typed import TypedColumns
from downslope.data.images.detection import image_encoder
from downslope.data.images.encoding import ImageEncoder
from downslope.data.images.folders import as_text, find_labelled, holds_pictures


def read_examples(command: Train, transcript: Transcript) -> TrainingData:
    """Any data that fits in memory. Images become flat rows, with their channels last."""
    if holds_pictures(command.data):
        return _picture_dataset(command, transcript)
    if command.image_size:
        raise InputError(f"--image-size is for a folder of pictures, which {command.data} is not")
    dataset = read_dataset(command, transcript)
    X = dataset.training.X
    if isinstance(X, TypedColumns) and not dataset.target.labels:
        return dataset
    encoder = image_encoder(X, dataset.item_shape)
    return _as_images(dataset, encoder, transcript) if encoder else dataset


def _as_images(
    dataset: TrainingData, encoder: ImageEncoder, transcript: Transcript
) -> TrainingData:
    def encoded(rows: LabelledRows) -> LabelledRows:
        return rows._replace(X=encoder.transform(rows.X).numbers)

    height, width, channels = shape = encoder.pixels.shape
    colours = {1: "grey", 3: "colour"}.get(channels, f"{channels} channels")
    transcript.say("Images", f"{width} wide and {height} high, in {colours}", image_shape=shape)
    test = dataset.test and encoded(dataset.test)
    return replace(
        dataset, training=encoded(dataset.training), test=test, item_shape=shape, encoder=encoder
    )


def _picture_dataset(command: Train, transcript: Transcript) -> TrainingData:
    from downslope.data.images.pictures import read_pictures

    if command.task == "regression" or command.target or command.drop:
        raise InputError(
            f"the subfolders of {command.data} are its classes, so it takes no --target, --drop or"
            " --task regression"
        )
    training, test, notes = find_labelled(command.data)
    if command.test:
        folder = find_labelled(command.test)
        test, notes = folder.for_scoring(), notes + [f"{command.test}: {n}" for n in folder.notes]
    transcript.note(*notes)
    images = read_pictures(training.files + test.files, side=command.image_size)
    X, X_test = np.split(images.reshape(len(images), -1), [len(training.files)])
    arrays = Arrays(X, np.array(training.labels), None, None, images.shape[1:])
    if test.files:
        arrays = arrays._replace(X_test=X_test, y_test=np.array(test.labels))
    named = replace(command, test=None, target="class", task="classification")
    dataset = array_dataset(arrays, named, transcript, f"{len(images):,} pictures")
    dataset.files = [as_text(file) for file in test.files or training.files]
    return _as_images(dataset, ImageEncoder.fit(images[: len(X)]), transcript)
