"""Run another benchmark with every library held to AVX2: python -m benchmarks.avx2 NAME [ARGS]

This is for an AVX-512 host with Linux and binutils.
"""

import ctypes
import os
import runpy
import subprocess
import sys
from pathlib import Path

SETTINGS = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2,+f16c,+lzcnt,+popcnt",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    # Code that torch.compile cached for AVX2 corrupts memory in a later run with AVX-512.
    "TORCHINDUCTOR_CACHE_DIR": str(Path.home() / ".cache" / "torchinductor-avx2"),
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
}
UP_TO_AVX2 = 0b1111111  # YNNPACK's flags, from its base/arch.h


def hold_ynnpack():
    """XLA hands its products to YNNPACK, which ignores XLA's setting and has none of its own.

    So clear the higher bits of the variable in which it remembers what the processor can do.
    """
    from jaxlib import xla_client

    library = Path(xla_client.__file__).with_name("libjax_common.so")
    listing = subprocess.run(["nm", library], capture_output=True, text=True, check=True).stdout
    offsets = {line[19:]: int(line[:16], 16) for line in listing.splitlines() if "arch_f" in line}
    maps = Path("/proc/self/maps").read_text().splitlines()
    base = min(int(line.split("-")[0], 16) for line in maps if "libjax_common" in line)
    ctypes.CFUNCTYPE(ctypes.c_uint64)(base + offsets["_ZN3ynn24get_supported_arch_flagsEv"])()
    address = base + offsets["_ZZN3ynn24get_supported_arch_flagsEvE5flags"]
    ctypes.c_uint64.from_address(address).value &= UP_TO_AVX2


if __name__ == "__main__":
    sys.argv = sys.argv[1:] or sys.exit(__doc__)
    os.environ.update(SETTINGS)
    hold_ynnpack()
    runpy.run_module(f"benchmarks.{sys.argv[0]}", run_name="__main__", alter_sys=True)
