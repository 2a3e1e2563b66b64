"""What only a real process shows: signals, locales, limits and imports."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import downslope as ds

COMMAND = [sys.executable, "-m", "downslope"]
LONG = "train plants.csv --target price --layers 16 --networks 1 --learning-rate 0.02 --model m"
LONG += " --threads 1"
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")


def started(line):
    """A process that has finished an epoch."""
    process = subprocess.Popen(
        [*COMMAND, *line.split()],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not Path("progress").exists():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.002)
    return process


@posix
def test_ctrl_c_saves_under_another_name(run, plants):
    Path("m").write_text("finished")
    process = started(f"{LONG} --epochs 1000000 --checkpoint progress")
    process.send_signal(signal.SIGINT)
    assert "m.interrupted" in process.communicate(timeout=30)[1]
    assert (process.returncode, Path("m").read_text()) == (130, "finished")
    assert run("evaluate m.interrupted plants.csv --json").json["rows"] == 300


@posix
def test_a_killed_run_resumes_to_the_same_bits(run, plants):
    line = f"{LONG} --epochs 1500"
    run(line, "--model", "whole")
    process = started(f"{line} --checkpoint progress")
    process.kill()
    process.communicate()
    assert not Path("m").exists()
    run(f"{line} --checkpoint progress").refused("--resume")
    run(f"{line} --checkpoint progress --resume --seed 1").refused("other data or settings")
    assert run(f"{line} --checkpoint progress --resume").status == 0
    assert np.array_equal(*(ds.load(name).networks_[0].parameters for name in ("m", "whole")))
    assert not Path("progress").exists()


@posix
@pytest.mark.parametrize(
    "line",
    [f"{LONG} --epochs 2", *(f"predict m.downslope plants.csv -o {n}" for n in ("m", "m.parquet"))],
)
def test_a_failed_write_leaves_the_earlier_file(run, trained, line):
    import resource

    for name in ("m", "m.parquet"):
        Path(name).write_text("earlier")
    done = subprocess.run(
        [*COMMAND, *line.split()],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
    )
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].startswith("error: cannot write m"), done.stderr
    assert Path("m").read_text() == Path("m.parquet").read_text() == "earlier"
    assert not list(Path().glob(".partial*"))


def test_hangul_under_an_ascii_locale(run, plants):
    plants.rename(columns={"kind": "종류", "soil": "흙"}).to_csv(
        "식물.csv", index=False, encoding="cp949"
    )
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    line = "train 식물.csv --target 종류 --drop 흙 --encoding cp949 --epochs 2 --report 보고.html"
    done = subprocess.run([*COMMAND, *line.split()], capture_output=True, env=ascii_only)
    assert "식물.csv: csv, encoding cp949" in done.stdout.decode(), done.stderr
    assert "종류" in Path("보고.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("line", "unwanted"),
    [("train --help", "numpy"), ("predict m.downslope plants.csv", "sklearn")],
)
def test_quick_commands_stay_light_and_quiet(run, trained, line, unwanted):
    script = (
        "import sys; from downslope.cli import main;"
        f" sys.exit(main({line.split()}) or {unwanted!r} in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


def test_compiling_is_announced_once(capsys, monkeypatch):
    from downslope._compiled import cache
    from downslope._compiled.policy import kernel
    from downslope.cli.terminal import announcing_compilation

    def one():
        return 1

    monkeypatch.setattr(cache, "_folders", lambda target: [])
    with announcing_compilation():
        assert kernel(one, (), "first")() + kernel(one, (), "second")() == 2
    assert capsys.readouterr().err.count("Compiling") == 1


def test_cross_validation_on_a_dask_cluster(run, plants):
    distributed = pytest.importorskip("distributed")
    import joblib

    line = "train plants.csv --target price --cv 2 --json"
    expected = run(line).json["cross_validation"]
    local = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with (
        distributed.LocalCluster(n_workers=2, **local) as cluster,
        distributed.Client(cluster) as client,
        joblib.parallel_config(backend="dask"),
    ):
        assert run(line, "--jobs", "2").json["cross_validation"] == expected
        assert any(client.run(lambda: "downslope.estimators.mlp" in sys.modules).values())
