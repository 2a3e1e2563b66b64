"""The disk cache of machine code: one checked file for each kernel.

Numba's own cache sees changes only in a kernel's own file, misses whenever a kernel closes over a
function, and runs damaged code. This one takes its place in a dispatcher.
"""

import contextlib
import functools
import hashlib
import pickle
import sys
from pathlib import Path
from typing import Any

import numba
from numba.core import compiler, serialize
from numba.misc.appdirs import AppDirs

from downslope._compiled.deferred import before_compiling

_PACKAGE = Path(__file__).parents[1]
_KERNEL_FOLDERS = ("_compiled", "losses", "engine", "layers", "descent/rules", "fitting/kernels")
_CHECKSUM_BYTES = hashlib.sha256().digest_size


@functools.cache
def _folders(target: str) -> list[Path]:
    """Where code that came from these very sources and tools may lie, the best place first."""
    tools = sys.implementation.cache_tag, numba.__version__, numba.config.BOUNDSCHECK, target
    digest = hashlib.sha256(repr(tools).encode())
    for folder in _KERNEL_FOLDERS:
        for path in sorted((_PACKAGE / folder).rglob("*.py")):
            digest.update(path.read_bytes())
    users = AppDirs(appname="downslope", appauthor=False).user_cache_dir
    roots = (
        [numba.config.CACHE_DIR] if numba.config.CACHE_DIR else [_PACKAGE / "__pycache__", users]
    )
    return [Path(root, f"kernels-{digest.hexdigest()[:16]}") for root in roots]


class KernelCache:
    """For the kernel called `name`. A missing, damaged or unwritable file only costs time."""

    cache_path = None

    def __init__(self, name: str) -> None:
        self._name = f"{hashlib.sha256(name.encode()).hexdigest()[:24]}.kernel"

    def _paths(self, context: Any) -> list[Path]:
        return [folder / self._name for folder in _folders(repr(context.codegen().magic_tuple()))]

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        for path in self._paths(context):
            with contextlib.suppress(OSError):
                content = path.read_bytes()
                checksum, code = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
                if hashlib.sha256(code).digest() == checksum:
                    return compiler.CompileResult._rebuild(context, *pickle.loads(code))
        for listener in before_compiling:
            listener()
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        assert not result.library.has_dynamic_globals, "a kernel holds an address of this process"
        code = serialize.dumps(result._reduce())
        for path in self._paths(result.target_context):
            with contextlib.suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(hashlib.sha256(code).digest() + code)
                return
