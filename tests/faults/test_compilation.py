"""The cache of compiled code, each time in fresh processes on a copy of the package."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import downslope
from downslope._compiled import native

COUNT_COMPILATIONS = """
import numba.core.event, downslope as ds
with numba.core.event.install_recorder("numba:compile") as recorder:
    {}
print(len(recorder.buffer))
"""
SQUARE = COUNT_COMPILATIONS.format("print(ds.mean_squared_error(3, target=0))")


@pytest.fixture
def install(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(Path(downslope.__file__).parent, tmp_path / "downslope", ignore=ignored)


def python(install, code, **settings):
    environment = {k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"}
    environment |= {"PYTHONPATH": str(install.parent), **settings}
    done = subprocess.run(
        [sys.executable, "-c", code],
        env=environment,
        cwd=install.parent,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_a_changed_formula_is_never_served_stale(install):
    assert python(install, SQUARE)[0] == "9.0"
    assert python(install, SQUARE) == ["9.0", "0"]
    formulas = install / "losses" / "formulas.py"
    formulas.write_bytes(
        formulas.read_bytes().replace(b"return error * error,", b"return error + error,")
    )
    assert python(install, SQUARE)[0] == "6.0"


def test_nowhere_to_write_a_cache(install):
    # A file where each cache folder would go stops even the superuser.
    for folder in [install, *(path for path in install.rglob("*") if path.is_dir())]:
        (folder / "__pycache__").touch()
    nowhere = {name: str(install / "py.typed") for name in ("HOME", "XDG_CACHE_HOME")}
    for _ in range(2):
        value, compilations = python(install, SQUARE, **nowhere)
        assert value == "9.0"
        assert int(compilations) > 0


@pytest.mark.parametrize(
    "damage", [lambda code: code[:100], lambda code: code[:4096] + bytes(4096) + code[8192:]]
)
def test_a_damaged_cache_is_compiled_afresh_once(install, damage):
    python(install, SQUARE)
    (path,) = install.rglob("*.kernel")
    path.write_bytes(damage(path.read_bytes()))
    value, compilations = python(install, SQUARE)
    assert (value, int(compilations) > 0) == ("9.0", True)
    assert python(install, SQUARE) == ["9.0", "0"]


def test_the_users_cache_serves_if_the_package_is_read_only(install, tmp_path):
    (install / "__pycache__").touch()
    home = {name: str(tmp_path / "home") for name in ("HOME", "XDG_CACHE_HOME")}
    python(install, SQUARE, **home)
    assert python(install, SQUARE, **home) == ["9.0", "0"]


def test_switching_the_compiler_off_is_named(install):
    with pytest.raises(AssertionError, match="InputError: NUMBA_DISABLE_JIT is set"):
        python(install, SQUARE, NUMBA_DISABLE_JIT="1")


@pytest.mark.parametrize(
    ("triple", "features", "expected"),
    [
        ("arm64-apple-darwin24.0.0", "", (16, 32)),
        ("aarch64-unknown-linux-gnu", "+neon", (16, 32)),
        ("x86_64-pc-windows-msvc", "+avx,+avx2,-avx512f", (32, 16)),
        ("x86_64-unknown-linux-gnu", "", (16, 16)),
    ],
)
def test_the_registers_follow_the_target(triple, features, expected):
    assert native.registers(triple, features) == expected


def test_a_few_rows_need_no_numba(install):
    code = """
import sys, numpy as np, scipy.sparse, downslope as ds
from downslope.network.rows import Features
shaping = np.array([0.1, 2, -1, 1, 0.3, 0.5]).repeat(5).reshape(6, 5)
features, X = Features(np.ones(3), np.array([0, 2]), shaping), [[1.5, np.nan, 9], [0, 1, 1.2]]
shaped, plain = (ds.Network([5, 4, 2], "silu", features=f) for f in (features, None))
shaped, plain = (ds.Network.from_tree(network.to_tree()) for network in (shaped, plain))
results = lambda: np.r_[shaped(X), plain(scipy.sparse.eye_array(5))]
first = results()
print("numba" in sys.modules)
plain.activations(np.ones(5))
print("numba" in sys.modules, np.allclose(first, results(), atol=1e-6))
"""
    assert python(install, code) == ["False", "True", "True"]


def test_a_parallel_search_on_a_cold_cache_leaves_nothing_to_compile(install):
    setup = (
        "from sklearn.datasets import load_iris; from sklearn.model_selection import GridSearchCV;"
        " X, y = load_iris(return_X_y=True); model = ds.MLPClassifier(random_state=0);"
    )
    search = "GridSearchCV(model, {'dropout': [0, 0.1]}, cv=2, n_jobs=2, error_score='raise')"
    score, _ = python(
        install, COUNT_COMPILATIONS.format(f"{setup} print({search}.fit(X, y).best_score_)")
    )
    assert float(score) > 0.85
    assert python(install, COUNT_COMPILATIONS.format(f"{setup} model.fit(X, y).predict(X)")) == [
        "0"
    ]


def test_importing_loads_nothing_heavy(install):
    code = "import sys, downslope; print(*{'numpy', 'numba', 'sklearn'} & set(sys.modules))"
    assert python(install, code) == []
