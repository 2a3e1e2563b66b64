"""Picture files as people have them, and the folders that they lie in."""

import struct
import unicodedata
import warnings
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from downslope.data.images.folders import find_labelled, find_pictures
from downslope.data.images.pictures import read_pictures

DOWN, ACROSS = np.mgrid[:12, :20]
GREY = (10 * DOWN + 6 * ACROSS).astype(np.uint8)
COLOUR = np.dstack([GREY, GREY[::-1], 255 - GREY])


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(image, name="a.png", **options):
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(name, **options)
    return name


def distance(found, expected):
    return np.abs(found.astype(float) - expected).max()


@pytest.mark.parametrize(
    ("name", "mode", "options", "within"),
    [
        ("a.png", "RGBA", {}, 0),
        ("a.BMP", "RGB", {}, 0),
        ("a.webp", "RGB", {"lossless": True}, 0),
        ("a.tif", "CMYK", {"compression": "tiff_lzw"}, 0),
        ("a.jpeg", "CMYK", {"quality": 98}, 4),
        ("a.JPG", "RGB", {"quality": 98, "subsampling": 0}, 5),
        ("a.gif", "RGB", {}, 2),
    ],
)
def test_formats_give_the_same_pixels(name, mode, options, within):
    file = saved(Image.fromarray(COLOUR).convert(mode), name, **options)
    assert distance(read_pictures([file])[0], COLOUR) <= within


def test_grey_has_one_channel_until_one_picture_has_colour():
    greys = [saved(GREY), saved(Image.fromarray(GREY).convert("RGB"), "b.png")]
    assert (read_pictures(greys) == GREY[..., None]).all()
    assert read_pictures(greys).shape == (2, 12, 20, 1)
    assert read_pictures([*greys, saved(COLOUR, "c.png")]).shape == (3, 12, 20, 3)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.webp", "a.jpg"])
def test_exif_turns_a_picture_upright(name):
    exif = Image.Exif()
    exif[0x0112] = 6  # To be shown a quarter turn clockwise.
    file = saved(
        np.rot90(GREY), name, exif=exif, lossless=True, **{"quality": 98} if name == "a.jpg" else {}
    )
    assert distance(read_pictures([file])[0, ..., 0], GREY) <= 3


@pytest.mark.parametrize("mode", ["L", "RGBA", "RGB"])
def test_a_sideways_tiff_that_the_caller_opened(mode):
    file = saved(Image.fromarray(np.rot90(GREY)).convert(mode), "a.tif", tiffinfo={0x0112: 6})
    with Image.open(file) as image:
        np.testing.assert_array_equal(read_pictures([image, file])[..., 0], [GREY, GREY])
        assert Path(image.filename).name == file


def test_deep_pictures_keep_their_precision_beside_shallow_ones():
    deep = GREY.astype(np.uint16) * 16 + 1  # twelve bits, as from a microscope
    floats = saved(GREY / np.float32(255), "c.tif")
    images = read_pictures([saved(GREY), saved(deep, "b.png"), floats, "a.png"])[..., 0]
    assert images.dtype == np.uint16
    assert (images[1] == deep).all()
    assert (images[[0, 2, 3]] == GREY.astype(int) * 257).all()


@pytest.mark.parametrize(("ink", "ground"), [(0, 255), (255, 0)])
def test_a_drawing_on_nothing_stays_visible(ink, ground):
    drawn = GREY > 100
    file = saved(np.dstack([np.full_like(GREY, ink), 255 * drawn.astype(np.uint8)]))
    assert (read_pictures([file])[0, ..., 0] == np.where(drawn, ink, ground)).all()


def test_mixed_sizes_meet_at_the_usual_proportions():
    picture = Image.fromarray(GREY)
    sizes = [(400, 100), (2000, 500), (30, 30)]
    files = [saved(picture.resize(size), f"{size[0]}.jpg") for size in sizes]
    images = read_pictures(files)
    assert images.shape == (3, 32, 128, 1)
    assert distance(images[1], images[0]) < 8
    assert read_pictures(files, side=16).shape == (3, 8, 32, 1)
    assert distance(read_pictures([ImageOps.scale(picture, 3)], (12, 20, 1))[0, ..., 0], GREY) < 4


def test_large_pictures_of_one_size_are_read_with_one_warning(monkeypatch):
    names = [saved(COLOUR, f"{number}.jpg") for number in range(5)]
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", GREY.size - 1)
    with warnings.catch_warnings(record=True, action="default") as shown:
        assert read_pictures(names).shape == (5, *COLOUR.shape)
    assert len(shown) == 1


def test_threads_that_read_pictures_leave_the_warning_filters_alone():
    before, seen = list(warnings.filters), []

    class Watching(type(Path())):
        def __fspath__(self):
            seen.append(list(warnings.filters))
            return super().__fspath__()

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(read_pictures, [[Watching(saved(GREY))] * 20] * 4))
    assert seen and all(filters == before for filters in [*seen, warnings.filters])


def test_every_damaged_or_enormous_picture_is_named():
    whole = Path(saved(COLOUR)).read_bytes()
    header = b"IHDR" + struct.pack(">II", 60_000, 60_000) + whole[24:29]
    Path("huge.png").write_bytes(
        whole[:12] + header + struct.pack(">I", zlib.crc32(header)) + whole[33:]
    )
    Path("cut.png").write_bytes(whole[: len(whole) // 2])
    Path("page.jpg").write_text("<html>")
    with pytest.raises(ValueError, match="4 of 5 pictures") as caught:
        read_pictures(["a.png", "huge.png", "cut.png", "page.jpg", "gone.png"])
    for fault in ("huge.png (it has more", "cut.png (it is dam", "page.jpg (it is", "gone.png (No"):
        assert fault in str(caught.value)


def test_faulty_metadata_do_not_spoil_a_picture():
    orientation = struct.pack("<HHIHH", 0x0112, 3, 1, 6, 0)
    resolution_as_text = struct.pack("<HHI4s", 0x011A, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + orientation + resolution_as_text + bytes(4)
    sideways = saved(np.rot90(GREY), "a.jpg", exif=exif, quality=100)
    assert distance(read_pictures([sideways])[0, ..., 0], GREY) <= 2
    assert (read_pictures([saved(COLOUR, exif=b"Exif\0\0 not a TIFF header")])[0] == COLOUR).all()


def test_a_gap_in_a_list_of_pictures_is_named():
    with pytest.raises(ValueError, match=r"2 of 3 .* None \(it is neither .* 999 \("):
        read_pictures([saved(GREY), None, 999])


def test_avif():
    assert distance(read_pictures([saved(GREY, "a.avif", quality=100)])[0, ..., 0], GREY) <= 2
    assert find_pictures(".")[0] == [Path("a.avif")]


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_tiff_in_which_zero_is_white(dtype):
    plain = Path(saved(GREY.astype(dtype), "a.tif")).read_bytes()
    black_is_zero, white_is_zero = (struct.pack("<HHIH", 262, 3, 1, code) for code in (1, 0))
    Path("a.tif").write_bytes(plain.replace(black_is_zero, white_is_zero))
    assert (read_pictures(["a.tif"])[0, ..., 0] == np.iinfo(dtype).max - GREY.astype(dtype)).all()


def test_one_pillow_image_listed_many_times():
    noise = np.random.default_rng(0).integers(256, size=(900, 900), dtype=np.uint8)
    expected = read_pictures([saved(noise)])
    for _ in range(3):
        with Image.open("a.png") as image:
            assert (read_pictures([image] * 4, threads=4) == expected).all()


def folder_of(names):
    for name in names.split():
        Path("top", name).parent.mkdir(parents=True, exist_ok=True)
        Path("top", name).touch()
    return "top"


@pytest.mark.parametrize(
    ("names", "training", "test", "left_out"),
    [
        ("a/1.png b/x/2.JPG b/3.png", "a b b", "", ""),
        ("bus/1.png train/1.png", "bus train", "", ""),
        ("zip/zip/a/1.png zip/zip/b/1.png __MACOSX/zip/._1.png", "a b", "", "__MACOSX"),
        ("Training/a/1.png Training/b/1.png seg_test/b/1.png x.png", "a b", "b", "x.png"),
        ("train/a/1.png val/a/1.png val/b/1.png test/a/1.png test/c/1.png", "a a b", "a c", ""),
        ("train/a/1.png valid/a/1.png test/1.png", "a", "a", "test/1.png"),
        ("train_dir/a/1.png train_dir/b/1.png val_dir/b/1.png", "a b", "b", ""),
        ("train_station/x/1.png airport/x/1.png", "airport train_station", "", ""),
        ("train/a/images/1.png train/b/images/1.png val/images/1.png", "a b", "", "val/images"),
        ("train/a/x/1.png train/b/x/1.png test/b/x/1.png", "a b", "b", ""),
        (
            "s_train/s/a/1.png s_train/s/b/1.png s_test/t/b/1.png s_pred/p/1.png",
            "a b",
            "b",
            "s_pred",
        ),
        ("train/a/1.png train/b/1.png extra/b/1.png", "a b", "", "extra/b/1.png"),
        ("a/1.png a/._1.png a/2.heic b/1.png", "a b", "", "a/._1.png, a/2.heic"),
        (unicodedata.normalize("NFD", "개/1.png 고양이/1.png"), "개 고양이", "", ""),
    ],
)
def test_folders_give_classes_and_splits(names, training, test, left_out):
    found = find_labelled(folder_of(names))
    assert (found.training.labels, found.test.labels) == (training.split(), test.split())
    assert left_out in " ".join(found.notes)


@pytest.mark.parametrize("names", ["1.png", "train/1.png test/1.png"])
def test_pictures_with_no_classes_are_refused(names):
    with pytest.raises(ValueError, match="no classes"):
        find_labelled(folder_of(names))


def test_links_are_followed_but_not_round_in_circles():
    folder_of("a/1.png ../elsewhere/2.png")
    Path("top/b").symlink_to("../elsewhere")
    Path("top/a/up").symlink_to("..")
    Path("elsewhere/back").symlink_to("../top")
    files, notes = find_pictures("top")
    assert [file.as_posix() for file in files] == ["top/a/1.png", "top/b/2.png"]
    assert "a/up, b/back" in notes[0]
