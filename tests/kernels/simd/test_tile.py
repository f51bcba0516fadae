"""Each processor variant of the tile compiles to its own instructions, and passes the fuzzer on any host."""

import llvmlite.binding as llvm
import pytest
from llvmlite import ir
from subprocesses import run_fuzzer, run_python

from nearkin.kernels.jit.processor import PROCESSOR, PROCESSORS, TARGET_FEATURES, TILE_HEIGHT
from nearkin.kernels.simd.tile import create_integer_dot

pytestmark = pytest.mark.portable

HOST_FEATURES = {feature[1:] for feature in TARGET_FEATURES.split(",") if feature.startswith("+")}
INSTRUCTIONS = {
    "avx512-vnni": {8: "vpdpbusd", 16: "vpdpwssd"},
    "avx512": {8: "vpmaddubsw", 16: "vpmaddwd"},
    "avx-vnni": {8: "vpdpbusd", 16: "vpdpwssd"},
    "avx2": {8: "vpmaddubsw", 16: "vpmaddwd"},
    "dotprod": {8: "sdot", 16: "smull"},
    "portable": {16: "pmaddwd"},
}
ARM_SCAN_SCRIPT = """
import dataclasses, sys
import llvmlite.binding as llvm
import numba, numpy as np
from nearkin.kernels.simd import tile
from nearkin.kernels.jit.pipeline import compile_function
from nearkin.kernels.metrics.norms import Euclidean
from nearkin.kernels.search.collector import Collector
from nearkin.kernels.search.scan import Screen, scan_screen
from nearkin.kernels.simd.packing import PackedWords, ScalarQuantizer

tile.PROCESSOR = dataclasses.replace(tile.PROCESSOR, is_emulated=False)
llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()

# Only the types of these arguments matter.
data = np.ones((1, 8))
floats = np.ones(1)
int32s = np.ones(1, np.int32)
int64s = np.ones(1, np.int64)
quantizer = ScalarQuantizer(floats, 1.0, 128.0, np.empty(0, np.int8), int32s, 8, 0.0, 0.0)
screen = Screen(PackedWords(data.astype(np.int8), int32s), int64s, 0.0, 0, 1)
collector = Collector(1, floats, int64s, floats, int64s, int32s)
arguments = (Euclidean.from_data(data), quantizer, data, data, screen, 1, int64s, collector)

result = compile_function(scan_screen.py_func, tuple(map(numba.typeof, arguments)), False, False)
machine = llvm.Target.from_triple(sys.argv[1]).create_target_machine(features="+dotprod", opt=3)
module = result.library.link_callees()
module.triple = sys.argv[1]
module.data_layout = str(machine.target_data)
builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(3))
builder.getModulePassManager().run(module, builder)
print(machine.emit_assembly(module))
"""


@pytest.mark.parametrize("processor", PROCESSORS, ids=lambda processor: processor.name)
def test_the_dot_product_compiles_to_its_instruction(processor):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    triple = "aarch64-unknown-linux-gnu" if "dotprod" in processor.features else "x86_64-unknown-linux-gnu"
    machine = llvm.Target.from_triple(triple).create_target_machine(
        features=",".join(f"+{feature}" for feature in processor.features)
    )
    for bit_width, instruction in INSTRUCTIONS[processor.name].items():
        vector_type = ir.VectorType(ir.IntType(32), processor.lanes)
        module = ir.Module()
        step = create_integer_dot(processor, bit_width)
        function = ir.Function(module, ir.FunctionType(vector_type, [vector_type] * (1 + 2 * step.word_count)), "dot")
        builder = ir.IRBuilder(function.append_basic_block())
        builder.ret(step.emit_ir(builder, *function.args))
        assert instruction in machine.emit_assembly(llvm.parse_assembly(str(module)))


@pytest.mark.parametrize("triple", ["aarch64-unknown-linux-gnu", "arm64-apple-darwin", "aarch64-pc-windows-msvc"])
def test_the_whole_scan_compiles_for_arm(triple):
    assembly = run_python(ARM_SCAN_SCRIPT, triple, NEARKIN_PROCESSOR="dotprod")
    dotprod = next(processor for processor in PROCESSORS if processor.name == "dotprod")
    assert assembly.count("sdot") >= TILE_HEIGHT * dotprod.tile_vector_count


@pytest.mark.parametrize("processor", PROCESSORS, ids=lambda processor: processor.name)
def test_each_variant_passes_the_fuzzer(processor):
    """A variant that this processor supports is compiled for its features alone; any other is emulated."""
    environment = {"NEARKIN_PROCESSOR": processor.name, "NUMBA_BOUNDSCHECK": "1"}
    if processor.features <= HOST_FEATURES and processor.name != PROCESSOR.name:
        features = ",".join(f"+{feature}" for feature in sorted(processor.features))
        environment |= {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features}
    result = run_fuzzer("--cases", 200, "--dtypes", "float64", "--metrics", **environment)
    expected = {"search_tree", "assign_direct", "scan_screen int16", "scan_screen float32", "scan_screen float64"}
    expected |= {
        f"{assigner} {dtype}" for assigner in ("assign_all", "assign_bounded") for dtype in ("int16", "float32")
    }
    expected |= {"scan_screen int8"} if processor.int8_half_range else set()
    assert result["processor"] == processor.name
    assert expected <= set(result["kernels"])


def test_other_dtypes_and_metrics_pass_the_fuzzer():
    arguments = ("--seed", 1000, "--cases", 100, "--dtypes", "uint8", "--metrics", "cosine", "hamming")
    result = run_fuzzer(*arguments, NUMBA_BOUNDSCHECK="1")
    assert "scan_screen uint32" in result["kernels"]
