"""What a killed save leaves behind, and folders that refuse new files."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from downslope.storage import replacing, scratch_folder
from downslope.workflow.destinations import require_writable

SAVING = """
import sys
from downslope.storage import replacing
with replacing(sys.argv[1]) as temporary:
    temporary.write_text("theirs")
    print(flush=True)
    sys.stdin.read()
"""


def save(path, text):
    with replacing(path) as temporary:
        temporary.write_text(text)


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.fixture
def other_save(tmp_path):
    command = [sys.executable, "-c", SAVING, tmp_path / "theirs.csv"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield process


def test_the_next_save_clears_what_a_killed_one_left(tmp_path, other_save):
    other_save.kill()
    other_save.wait()
    assert any(name.startswith(".partial-") for name in names(tmp_path))
    (tmp_path / ".partial-0123456789abcdef.downslope").touch()  # as the first release left them
    (tmp_path / ".partial-results.csv").touch()
    save(tmp_path / "ours", "ours")
    assert names(tmp_path) == [".partial-results.csv", "ours"]


def test_a_save_in_another_process_is_left_alone(tmp_path, other_save):
    save(tmp_path / "ours", "ours")
    other_save.stdin.close()
    assert other_save.wait() == 0
    assert (tmp_path / "theirs.csv").read_text() == "theirs"
    assert names(tmp_path) == ["ours", "theirs.csv"]


def test_threads_save_side_by_side(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: save(tmp_path / str(n), str(n)), range(60)))
    assert {p.name: p.read_text() for p in tmp_path.iterdir()} == {
        f"{n}": f"{n}" for n in range(60)
    }


def test_a_denied_folder_is_tried_once(tmp_path, monkeypatch):
    """As on Windows, where os.access says yes to such a folder."""
    with scratch_folder() as folder:
        (folder / "part").touch()
    assert not folder.exists()
    attempts = []

    def deny(path, *_, **__):
        attempts.append(path)
        raise PermissionError(13, "Access is denied")

    monkeypatch.setattr(Path, "open", deny)
    monkeypatch.setattr(os, "mkdir", deny)
    with pytest.raises(ValueError, match=r"cannot write .*model: Access is denied"):
        require_writable({"--model": tmp_path / "model"}, [])
    with pytest.raises(PermissionError), scratch_folder():
        pass
    assert len(attempts) == 2
