"""The instruction sets that the tile is generated for, and the one in use."""

import ctypes
import os
import platform
import sys
from dataclasses import dataclass, replace

from numba.core import config
from numba.core.codegen import get_host_cpu_features

_LINUX_AT_HWCAP = 16
_LINUX_HWCAP_ASIMDDP = 1 << 20
_WINDOWS_PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE = 43


@dataclass(frozen=True)
class Processor:
    """An instruction set variant: its required CPU `features`, its register size and its dot product instructions."""

    name: str
    features: frozenset[str]
    lanes: int  # 32-bit values in a register
    tile_vector_count: int  # registers across a tile
    int8_dot: str = ""  # LLVM intrinsics; without one, plain vector arithmetic is used
    int16_dot: str = ""
    int16_pairs: str = ""  # multiplies and adds pairs, but does not accumulate
    int8_pairs: str = ""  # the same, into int16, in which two such sums fit only for codes of 7 bits
    int8_offset: int = 0  # x86 takes one operand as unsigned
    is_emulated: bool = False  # plain vector arithmetic replaces the intrinsics

    @property
    def width(self) -> int:
        """Rows in a panel."""
        return self.lanes * self.tile_vector_count

    @property
    def int8_half_range(self) -> int:
        """M in docs/exactness.md for int8 codes, or 0 if the processor has no instruction for them."""
        return 128 if self.int8_dot else 64 if self.int8_pairs else 0

    @property
    def int8_words_per_step(self) -> int:
        """Words whose products are added in int16 before they are widened. A packed row has a multiple of them."""
        return 2 if self.int8_pairs else 1


PROCESSORS = (
    Processor(
        "avx512-vnni",
        frozenset({"avx512bw", "avx512vnni"}),
        lanes=16,
        tile_vector_count=4,
        int8_dot="llvm.x86.avx512.vpdpbusd.512",
        int16_dot="llvm.x86.avx512.vpdpwssd.512",
        int8_offset=128,
    ),
    Processor(
        "avx512",
        frozenset({"avx512bw"}),
        lanes=16,
        tile_vector_count=4,
        int16_pairs="llvm.x86.avx512.pmaddw.d.512",
        int8_pairs="llvm.x86.avx512.pmaddubs.w.512",
        int8_offset=64,
    ),
    Processor(
        "avx-vnni",
        frozenset({"avx2", "avxvnni"}),
        lanes=8,
        tile_vector_count=2,
        int8_dot="llvm.x86.avx512.vpdpbusd.256",
        int16_dot="llvm.x86.avx512.vpdpwssd.256",
        int8_offset=128,
    ),
    Processor(
        "avx2",
        frozenset({"avx2"}),
        lanes=8,
        tile_vector_count=2,
        int16_pairs="llvm.x86.avx2.pmadd.wd",
        int8_pairs="llvm.x86.avx2.pmadd.ub.sw",
        int8_offset=64,
    ),
    Processor(
        "dotprod", frozenset({"dotprod"}), lanes=4, tile_vector_count=4, int8_dot="llvm.aarch64.neon.sdot.v4i32.v16i8"
    ),
    Processor("portable", frozenset(), lanes=4, tile_vector_count=2),
)


def has_arm_dot_product() -> bool:
    """Ask the operating system for Arm's `sdot` instruction, which llvmlite does not report."""
    if platform.machine().lower() not in ("aarch64", "arm64"):
        return False
    if sys.platform == "win32":
        return bool(ctypes.WinDLL("kernel32").IsProcessorFeaturePresent(_WINDOWS_PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE))
    if sys.platform == "darwin":
        value = ctypes.c_int(0)  # stays 0 if the name is unknown
        size = ctypes.c_size_t(ctypes.sizeof(value))
        name = b"hw.optional.arm.FEAT_DotProd"
        ctypes.CDLL(None).sysctlbyname(name, ctypes.byref(value), ctypes.byref(size), None, ctypes.c_size_t(0))
        return bool(value.value)
    if sys.platform == "linux":
        return bool(ctypes.CDLL(None).getauxval(ctypes.c_ulong(_LINUX_AT_HWCAP)) & _LINUX_HWCAP_ASIMDDP)
    return False


def detect_target_features() -> str:
    """Return LLVM's feature string, such as "+avx2,-avx512f": `NUMBA_CPU_FEATURES`, or else the host's features."""
    if config.CPU_FEATURES is not None:
        return config.CPU_FEATURES
    features = [get_host_cpu_features()]
    if has_arm_dot_product():
        features.append("+dotprod")
    return ",".join(filter(None, features))


def select_processor(target_features: str, requested_name: str | None) -> Processor:
    """Return the fastest variant that `target_features` supports, or the variant named `requested_name`.

    A requested variant whose features are missing is emulated, so that tests can run every variant on any CPU.
    """
    enabled = {feature[1:] for feature in target_features.split(",") if feature.startswith("+")}
    if not requested_name:
        return next(processor for processor in PROCESSORS if processor.features <= enabled)
    by_name = {processor.name: processor for processor in PROCESSORS}
    if requested_name not in by_name:
        raise ValueError(f"NEARKIN_PROCESSOR is {requested_name!r}; expected one of {', '.join(by_name)}.")
    return replace(by_name[requested_name], is_emulated=not by_name[requested_name].features <= enabled)


TARGET_FEATURES = detect_target_features()
PROCESSOR = select_processor(TARGET_FEATURES, os.environ.get("NEARKIN_PROCESSOR"))
LANE_COUNT = PROCESSOR.lanes
PANEL_WIDTH = PROCESSOR.width
TILE_HEIGHT = 6  # queries in a tile; their accumulators must all fit in registers
