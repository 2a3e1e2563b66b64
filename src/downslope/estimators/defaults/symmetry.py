"""Which moves keep an image in its class. A mirror keeps a cat, but not a 3 or a left arrow."""

import numpy as np

from downslope._checks import Array

_MOST_IMAGES = 3000  # enough to measure a share to about 1%
_LARGEST_SIDE = 32  # Larger images are judged as thumbnails.
_PIXELS_IN_A_BLOCK = 1 << 20  # that are made into floats at once, to bound the memory
_FEWEST_IMAGES = 40  # Fewer could hide any asymmetry.
_FEWEST_OF_A_CLASS = 4  # Each is compared with the others.
_GRIDS = (1, 2, 4)  # cells to a side: the finest sees where strokes are, the coarsest their slant
# The share of images that can be told from their mirror images is a half by chance.
_TOLD_IN_ALL = 0.6  # at most; photographs of things stay near 0.5, and handwriting is above 0.8
_TOLD_IN_A_CLASS = 0.7  # at most; one class's share is noisier
_STANDARD_ERRORS = 3  # by which a class must also beat chance, since many classes are tested
# Accuracies of taking the class whose mean image is nearest.
_SORTED = 0.9  # From here on, position alone tells the class. On MNIST it reaches only 0.8.
_UNSORTED = 0.7  # Below this, a shift has spoiled that.


def is_mirror_symmetric(images: Array, labels: Array, rng: np.random.Generator) -> bool:
    """Whether each class looks as likely from the left as from the right.

    An image can be told from its mirror image if the two differ in the same direction as they do
    for the rest of its class. In doubt the answer is no: a missed flip costs a little accuracy, and
    a wrong one a lot.
    """
    chosen = _chosen(len(images), rng)
    grey, labels = _thumbnails(images, chosen), labels[chosen]
    if min(grey.shape[1:]) < max(_GRIDS) + 1:
        return False
    asymmetries = _description(grey) - _description(grey[:, :, ::-1])
    spreads = np.sqrt(np.mean(asymmetries**2, axis=0))
    # Some features are the same in a mirror. The floor keeps their rounding errors small.
    asymmetries = asymmetries / np.maximum(spreads, 1e-3 * spreads.max() + 1e-30)
    told = []
    for label in np.flatnonzero(np.bincount(labels) >= _FEWEST_OF_A_CLASS):
        own = asymmetries[labels == label]
        told.append(np.sum(own * (own.sum(axis=0) - own), axis=1) > 0)
        chance = 0.5 + _STANDARD_ERRORS * 0.5 / len(own) ** 0.5
        if told[-1].mean() > max(_TOLD_IN_A_CLASS, chance):
            return False
    if (count := sum(map(len, told))) < _FEWEST_IMAGES:
        return False
    two_standard_errors = 1 / count**0.5
    return bool(np.concatenate(told).mean() + two_standard_errors < _TOLD_IN_ALL)


def place_decides(images: Array, labels: Array, shift: int, rng: np.random.Generator) -> bool:
    """Whether the classes' mean images already sort the images, but not once they are shifted.

    That is so of gauges and of parts in a jig, where a shift can turn one class into another.
    """
    if len(images) < 2:
        return False
    known, tried = np.array_split(_chosen(len(images), rng), 2)
    classes, grey = np.unique(labels[known]), _thumbnails(images, known)
    means = np.array([grey[labels[known] == label].mean(axis=0).ravel() for label in classes])
    centre = means.mean(axis=0)
    means -= centre

    def accuracy(down: int, across: int) -> float:
        moved = _thumbnails(images, tried, (down, across)).reshape(len(tried), -1) - centre
        nearness = moved @ means.T - np.sum(means**2, axis=1) / 2
        return float(np.mean(classes[nearness.argmax(axis=1)] == labels[tried]))

    return accuracy(0, 0) >= _SORTED and min(accuracy(shift, 0), accuracy(0, shift)) < _UNSORTED


def _chosen(count: int, rng: np.random.Generator) -> Array:
    return rng.choice(count, min(count, _MOST_IMAGES), replace=False)


def _thumbnails(images: Array, chosen: Array, shift: tuple[int, int] = (0, 0)) -> Array:
    """Some of the images, in grey, small, and rolled down and across by `shift`."""
    down, across = (
        np.roll(_cells(side, min(side, _LARGEST_SIDE)), -by, axis=1)
        for side, by in zip(images.shape[1:3], shift, strict=True)
    )
    blocks = min(len(chosen), 1 + len(chosen) * images[0].size // _PIXELS_IN_A_BLOCK)
    greys = (images[part].mean(axis=3, dtype=np.float32) for part in np.array_split(chosen, blocks))
    return np.concatenate([down @ grey @ across.T for grey in greys])


def _description(grey: Array) -> Array:
    """For each image: the brightness, and the edges in four directions, in grids of cells."""
    grey = grey - grey.mean(axis=(1, 2), keepdims=True)
    grey /= grey.std(axis=(1, 2), keepdims=True) + 1e-30
    a, b, c, d = grey[:, :-1, :-1], grey[:, :-1, 1:], grey[:, 1:, :-1], grey[:, 1:, 1:]
    across, down = b + d - a - c, c + d - a - b
    maps = [a + b + c + d, abs(across), abs(down), abs(a - d), abs(b - c), across * abs(across)]
    cells = [(_cells(a.shape[1], grid), _cells(a.shape[2], grid).T) for grid in _GRIDS]
    sums = [(rows @ values @ columns) for values in maps for rows, columns in cells]
    return np.hstack([part.reshape(len(grey), -1) for part in sums])


def _cells(length: int, count: int) -> Array:
    """The weight of each position in each of `count` overlapping cells."""
    places = (np.arange(length) + 0.5) * count / length - 0.5
    weights = np.maximum(0, 1 - abs(places.clip(0, count - 1) - np.arange(count)[:, None]))
    shares: Array = weights / weights.sum(axis=1, keepdims=True)
    return shares.astype(np.float32)
