import json
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy

from downslope import storage

ARRAYS = {"weights": np.arange(12, dtype=np.float32).reshape(3, 4), "steps": np.array(7)}
METADATA = {"classes": ["펭귄", "é"], "nested": {"rate": 0.1, "none": None}}
posix = pytest.mark.skipif(os.name != "posix", reason="POSIX permissions and limits")


@pytest.fixture
def saved(tmp_path):
    path = tmp_path / "모델.downslope"
    storage.write(path, ARRAYS, METADATA)
    return path


@pytest.mark.parametrize(
    "array",
    [
        np.arange(12.0).reshape(3, 4).T,
        np.arange(10)[::-2],
        np.arange(4, dtype=">f8"),
        np.zeros((0, 3), np.float32),
        np.array(2.5),
        np.array([True, False]),
        np.array([np.nan, np.inf], np.float16),
        np.array([2**64 - 1], np.uint64),
    ],
)
def test_arrays_come_back_equal_and_writable(tmp_path, array):
    storage.write(tmp_path / "f", {"a": array, "odd": np.ones(3, np.uint8)}, METADATA)
    arrays, metadata, _ = storage.read(tmp_path / "f")
    np.testing.assert_array_equal(arrays["a"], array)
    assert (arrays["a"].shape, arrays["a"].dtype.name) == (array.shape, array.dtype.name)
    assert arrays["a"].flags.writeable
    assert metadata == METADATA


def test_numpy_values_and_infinity_in_metadata(tmp_path):
    storage.write(tmp_path / "f", {}, {"n": np.int64(3), "best": np.inf, "by": {1: np.ones(1)}})
    assert storage.read(tmp_path / "f") == (
        {},
        {"n": 3, "best": np.inf, "by": {"1": [1.0]}},
        storage.FORMAT_VERSION,
    )


def test_same_contents_give_same_bytes(saved, tmp_path):
    storage.write(tmp_path / "again", dict(reversed(ARRAYS.items())), METADATA)
    assert (tmp_path / "again").read_bytes() == saved.read_bytes()


@posix
def test_a_pipe_is_read(saved):
    reading, writing = os.pipe()
    with os.fdopen(reading), os.fdopen(writing, "wb") as writer:
        writer.write(saved.read_bytes())
        writer.close()
        np.testing.assert_equal(storage.read(f"/dev/fd/{reading}")[:2], (ARRAYS, METADATA))


def test_objects_are_refused(tmp_path):
    with pytest.raises(TypeError, match="only numbers"):
        storage.write(tmp_path / "f", {"a": np.array([print])}, {})
    with pytest.raises(TypeError, match="JSON"):
        storage.write(tmp_path / "f", {}, {"loss": print})
    assert not list(tmp_path.iterdir())


def test_every_cut_is_called_damaged(saved):
    content = saved.read_bytes()
    for length in range(len(content)):
        saved.write_bytes(content[:length])
        with pytest.raises(ValueError, match="is damaged"):
            storage.read(saved)


def test_no_changed_byte_changes_what_is_read(saved):
    content = saved.read_bytes()
    random = np.random.default_rng(0)
    for position in range(len(content)):
        for mask in (1, *random.integers(2, 256, 3)):
            changed = bytearray(content)
            changed[position] ^= mask
            saved.write_bytes(changed)
            try:
                arrays, metadata, _ = storage.read(saved)
            except ValueError:
                continue
            assert metadata == METADATA  # Only the header's white space may differ.
            np.testing.assert_equal(arrays, ARRAYS)


@pytest.mark.parametrize(
    "content",
    [b"a,b,c\n1,2,3\n", pickle.dumps(METADATA), safetensors.numpy.save(ARRAYS, {"format": "pt"})],
)
def test_foreign_file(saved, content):
    saved.write_bytes(content)
    with pytest.raises(ValueError, match="is not a Downslope model file"):
        storage.read(saved)


def test_newer_file(saved):
    saved.write_bytes(safetensors.numpy.save(ARRAYS, {"downslope": '{"version": 99}'}))
    with pytest.raises(ValueError, match=r"newer Downslope \(format 99"):
        storage.read(saved)


@pytest.mark.parametrize("claimed_length", [None, 2**62])
def test_huge_size_claims(saved, claimed_length):
    tensor = {"dtype": "F32", "shape": [2**40], "data_offsets": [0, 2**42]}
    entries = {"__metadata__": {"downslope": "{}"}, "a": tensor}
    header = json.dumps(entries, separators=(",", ":")).encode()
    saved.write_bytes((claimed_length or len(header)).to_bytes(8, "little") + header)
    with pytest.raises(ValueError, match="is damaged"):
        storage.read(saved)


@posix
@pytest.mark.parametrize(
    ("fault", "sign"),
    [
        ("resource.setrlimit(resource.RLIMIT_FSIZE, (999, 999))", "File too large"),
        ("os.fsync = lambda _: (print('killed', flush=True), os.kill(os.getpid(), 9))", "killed"),
    ],
)
def test_full_disk_or_kill_leaves_earlier_file(saved, fault, sign):
    script = (
        f"import os, resource, sys, numpy; from downslope import storage; {fault};"
        "storage.write(sys.argv[1], {'a': numpy.ones(9999)}, {})"
    )
    run = subprocess.run([sys.executable, "-c", script, saved], capture_output=True, text=True)
    assert sign in run.stdout + run.stderr
    assert storage.read(saved)[1] == METADATA


def test_interrupted_block_leaves_nothing_behind(saved):
    with pytest.raises(KeyboardInterrupt), storage.replacing(saved) as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert list(saved.parent.iterdir()) == [saved]
    assert storage.read(saved)[1] == METADATA


@posix
def test_permissions_are_ordinary_then_kept_and_links_followed(saved, tmp_path):
    (tmp_path / "ordinary").touch()
    assert saved.stat().st_mode == (tmp_path / "ordinary").stat().st_mode
    saved.chmod(0o600)
    (tmp_path / "link").symlink_to(saved)
    storage.write(tmp_path / "link", {}, {"new": True})
    assert saved.stat().st_mode & 0o777 == 0o600
    assert storage.read(saved)[1] == {"new": True}


def test_error_names_the_path_asked_for(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"model\.downslope"):
        storage.write(tmp_path / "absent" / "model.downslope", {}, {})
