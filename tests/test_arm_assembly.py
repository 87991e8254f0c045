"""Selection's hot loops are NEON vector code on ARM, where they cannot be timed here."""

import re

import pytest

from tests import processes

# Without x86's features, kernels are written as for ARM. LLVM then compiles them for that.
SCRIPT = """
import llvmlite.binding as llvm
import numba.core.codegen
import xops
from xops._backends import tuning

modules = []
add_ir_module = numba.core.codegen.CPUCodeLibrary.add_ir_module

def record(library, module):
    modules.append(str(module))
    add_ir_module(library, module)

numba.core.codegen.CPUCodeLibrary.add_ir_module = record
for algorithm in "network", "floyd_rivest":
    with tuning.force(jit="always", select=algorithm):
        assert (xops.median(x[:, :301], axis=1) == np.median(x[:, :301], axis=1)).all()

llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()
machine = llvm.Target.from_triple("aarch64-linux-gnu").create_target_machine("neoverse-n1", opt=3)
whole = llvm.parse_assembly("")
whole.triple, whole.data_layout = machine.triple, str(machine.target_data)
for text in modules:
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = whole.triple, whole.data_layout
    whole.link_in(module)
passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))
passes.getModulePassManager().run(whole, passes)
print(machine.emit_assembly(whole))
"""


@pytest.fixture(scope="module")
def assembly(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernels")
    target = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    return processes.run(SCRIPT, NUMBA_CACHE_DIR=folder, **target)


@pytest.mark.parametrize(
    ("kernel", "instruction", "least"),
    [
        ("_select", r"smin\s+v\d+\.4s", 2 * (19 + 25)),  # a block's sort and a merge, in pairs
        ("_copy_squares", r"(zip|trn|uzp)[12]\s+v\d+\.", 16),
        ("_filter", r"cmg[et]\s+v\d+\.4s", 8),
        ("_filter", r"tbl\s+v\d+\.16b", 8),
        ("_quickselect", r"tbl\s+v\d+\.16b", 6),
        ("_quickselect", r"smin\s+v\d+\.4s", 100),
    ],
)
def test_hot_loops_use_neon(assembly, kernel, instruction, least):
    body = re.search(rf"^_ZN4xops\w*\d{kernel}_\w+:.*?^\.Lfunc_end", assembly, re.M | re.S)
    assert len(re.findall(instruction, body[0])) >= least
