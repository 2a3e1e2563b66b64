"""Encoding text and reading pictures, each beside the usual tools.

Usage: python -m benchmarks.text_and_pictures [--only REGEX] [--skrub]

It takes about a minute and a half. skrub also reduces its terms to 30 columns, and is slow.
"""

import argparse
import os
import pickle
import re
import string
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import polars as pl
from PIL import Image, ImageOps
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_sample_image
from sklearn.feature_extraction.text import HashingVectorizer, TfidfVectorizer
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline, make_union

import downslope as ds
from benchmarks.command_line import PEER, run_python
from benchmarks.timing import best_seconds, duration, print_table
from downslope.data.encoding import Encoder
from downslope.data.encoding.text import MAX_CHARACTERS, MAX_TERMS
from downslope.data.images.pictures import read_pictures

REPEATS = 2
HANGUL = [chr(point) for point in range(0xAC00, 0xD7A4, 14)]
JAPANESE = [chr(point) for point in (*range(0x3042, 0x3094), *range(0x4E00, 0x5200))]
# For each kind: rows, words in a row, letters, the longest word, and what parts words.
TEXTS = {
    "1,000 names": (1000, 2, string.ascii_lowercase, 9, " "),
    "100,000 names": (100_000, 2, string.ascii_lowercase, 9, " "),
    "1,000 documents of 300 words": (1000, 300, string.ascii_lowercase, 9, " "),
    "20,000 Korean sentences": (20_000, 10, HANGUL, 4, " "),
    "20,000 Japanese sentences": (20_000, 15, JAPANESE, 3, ""),
}
# For each kind: files, their width and height, and their format.
PICTURES = {
    "4,000 PNGs of 32 × 32": (4000, (32, 32), "png"),
    "2,000 JPEGs of 128 × 96": (2000, (128, 96), "jpg"),
    "400 JPEGs of 500 × 375": (400, (500, 375), "jpg"),
    "60 PNGs of 1,000 × 750": (60, (1000, 750), "png"),
    "24 JPEGs of 12 megapixels": (24, (4000, 3000), "jpg"),
}
TEXT_COMMAND = "`predict` on 100,000 names; pandas and scikit-learn"
PICTURE_COMMAND = "`predict` on 24 JPEGs of 12 megapixels; Pillow only reads them"
PILLOW_SCRIPT = """
import sys
from concurrent.futures import ThreadPoolExecutor
import numpy as np
from PIL import Image
def read(file):
    with Image.open(file) as image:
        image.draft("RGB", (74, 55))
        return np.asarray(image.resize((74, 55), Image.BILINEAR, reducing_gap=2))
np.stack(list(ThreadPoolExecutor().map(read, sys.argv[1:])))
"""


def sentences(rows, length, letters, longest, space):
    """Made-up words, as frequent as Zipf's law has them, with capitals and some punctuation."""
    rng = np.random.default_rng(0)
    spelled = rng.choice(list(letters), (30_000, longest)).tolist()
    words = ["".join(word[: 2 + at % (longest - 1)]) for at, word in enumerate(spelled)]
    words = np.array([word + "," * (at % 16 == 7) for at, word in enumerate(words)], object)
    chances = 1 / np.arange(10, 10 + len(words))
    chosen = rng.choice(words, (rows, length), p=chances / chances.sum())
    return [space.join(row).capitalize()[:MAX_CHARACTERS] for row in chosen]


def vectorizer(kind, ngrams, **options):
    """The same terms as Downslope's: words, pairs of words, and n-grams within words."""
    options |= {"binary": True, "dtype": np.float32}
    return make_union(
        kind(ngram_range=(1, 2), **options), kind(analyzer="char_wb", ngram_range=ngrams, **options)
    )


def text_rows(wanted, with_skrub):
    for name, kind in TEXTS.items():
        if not wanted(name):
            continue
        texts = sentences(*kind)
        frame, ngrams = pl.DataFrame({"text": texts}), (3, 4) if texts[0].isascii() else (1, 2)
        tfidf = vectorizer(TfidfVectorizer, ngrams, min_df=2, max_features=MAX_TERMS // 2)
        peers = [
            partial(tfidf.fit_transform, texts),
            partial(vectorizer(HashingVectorizer, ngrams).fit_transform, texts),
        ]
        if with_skrub:
            from skrub import StringEncoder

            peers.append(partial(StringEncoder(ngram_range=ngrams).fit_transform, frame["text"]))
        yield compared(name, partial(learn_and_encode, frame), peers)


def learn_and_encode(frame):
    encoded = Encoder.fit(frame).transform(frame)
    assert len(encoded.indicators.indices) > len(frame), "the column was not read as text"


def picture_files(folder, count, size, suffix):
    """Copies of one photograph, with a sensor's noise so that it packs like one of that size."""
    photograph = np.asarray(Image.fromarray(load_sample_image("china.jpg")).resize(size))
    noise = np.random.default_rng(0).integers(-4, 5, (*photograph.shape[:2], 1), np.int16)
    files = [folder / f"{number}.{suffix}" for number in range(count)]
    Image.fromarray((photograph + noise).clip(0, 255).astype(np.uint8)).save(files[0], quality=90)
    for file in files[1:]:
        file.write_bytes(files[0].read_bytes())
    return files


def by_pillow(size, _, file):
    with Image.open(file) as image:
        image.draft("RGB", size)
        ImageOps.exif_transpose(image, in_place=True)
        return np.asarray(image.convert("RGB").resize(size, Image.BILINEAR, reducing_gap=2))


def only_decoded(size, file):
    """The least that any reader built on Pillow has to do, on one thread."""
    with file.open("rb") as stream:
        image = Image.open(stream)
        image.draft("RGB", size)
        return np.asarray(image)[0, 0].copy()


def by_opencv(size, reduction, file):
    """It is told how far it may reduce a JPEG as it decodes."""
    flag = getattr(cv2, f"IMREAD_REDUCED_COLOR_{reduction}", cv2.IMREAD_COLOR)
    image = cv2.resize(cv2.imread(str(file), flag), size, interpolation=cv2.INTER_AREA)
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB)


def read_all(read, files, threads):
    if threads == 1:
        return np.stack(list(map(read, files)))
    with ThreadPoolExecutor(threads) as pool:
        return np.stack(list(pool.map(read, files)))


def picture_rows(wanted):
    for name, kind in PICTURES.items():
        if not wanted(name):
            continue
        with tempfile.TemporaryDirectory() as work:
            files = picture_files(Path(work), *kind)
            _, height, width, _ = read_pictures(files[:1]).shape
            most = kind[1][0] // width if kind[2] == "jpg" else 1
            reduction = max(factor for factor in (1, 2, 4, 8) if factor <= most)
            peers = [
                partial(read_all, partial(read, (width, height), reduction), files, threads)
                for read in (by_pillow, by_opencv)
                for threads in (1, os.cpu_count())
            ]
            peers.append(partial(read_all, partial(only_decoded, (width, height)), files, 1))
            yield compared(name, partial(read_pictures, files), peers)


def command_rows(wanted):
    """Whole processes, each with a model that has been trained for a moment."""
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        model, table, output = work / "model", work / "texts.csv", work / "out.csv"
        predict = partial(run_python, "-m", "downslope", "predict", model, "--output", output)
        if wanted(TEXT_COMMAND):
            texts, labels = sentences(*TEXTS["100,000 names"]), np.arange(5000) % 2
            frame, words = pl.DataFrame({"text": texts}), vectorizer(TfidfVectorizer, (3, 4))
            frame.write_csv(table)
            ds.MLPClassifier(max_iter=1, n_networks=1).fit(frame[:5000], labels).save(model)
            peer = make_pipeline(
                make_column_transformer((words, "text")), MLPClassifier(max_iter=1)
            )
            (work / "peer").write_bytes(pickle.dumps(peer.fit(frame[:5000].to_pandas(), labels)))
            script = partial(run_python, "-c", PEER, work / "peer", table, output, "c")
            yield compared(TEXT_COMMAND, partial(predict, table), [script])
        if wanted(PICTURE_COMMAND):
            files = picture_files(work, *PICTURES["24 JPEGs of 12 megapixels"])
            ds.ImageClassifier(max_iter=1, backbone=None).fit(
                files, np.arange(len(files)) % 2
            ).save(model)
            script = partial(run_python, "-c", PILLOW_SCRIPT, *files)
            yield compared(PICTURE_COMMAND, partial(predict, *files), [script])


def compared(name, ours, peers):
    seconds, *times = (best_seconds(call, REPEATS) for call in (ours, *peers))
    return name, duration(seconds), *(f"{duration(t)} ({t / seconds:.2f}×)" for t in times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="")
    parser.add_argument("--skrub", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    wanted = re.compile(options.only).search
    if any(map(wanted, TEXTS)):
        peers = ["`TfidfVectorizer`", "`HashingVectorizer`", *["skrub"] * options.skrub]
        print_table(["Learned and encoded", "Downslope", *peers], text_rows(wanted, options.skrub))
    if any(map(wanted, PICTURES)):
        peers = ["Pillow", "in threads", "OpenCV", "in threads", "Pillow, only decoding"]
        print_table(["Read at 64 × 64 pixels' area", "Downslope", *peers], picture_rows(wanted))
    if wanted(TEXT_COMMAND) or wanted(PICTURE_COMMAND):
        print_table(["Command; its peer", "Downslope", "Peer"], command_rows(wanted))


if __name__ == "__main__":
    main()
