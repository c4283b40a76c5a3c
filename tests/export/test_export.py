import json
import os
import re
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import sympy
import torch
from torch.export import Dim
from torch.export.pt2_archive._package import load_pt2
from torch.utils._sympy.functions import FloorDiv, Mod, ToFloat, TruncToInt

import devbound
import modules
from devbound._export.rounding import noise_of
from devbound._export.state import State
from devbound._export.tracing import Traced
from simulated_gpu import IS_SIMULATED
from devbound._export import formulas


def on_gpu(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0)).cuda()


@pytest.fixture(scope="module")
def windows(tmp_path_factory):
    path = tmp_path_factory.mktemp("windows") / "model.pt2"
    shapes = [{0: Dim.DYNAMIC, 1: Dim.DYNAMIC}, {0: Dim.DYNAMIC}]
    devbound.export(modules.WholeWindows(), path, [on_gpu(40, 6), on_gpu(3)], dynamic_shapes=shapes)
    return path


def test_a_size_that_breaks_a_guard_is_refused_with_that_guard(windows):
    model, scales = devbound.load(windows, 0), np.ones(2, np.float32)
    with pytest.raises(devbound.TensorMismatchError, match=r"guard input0\[0\] % 8 == 0, but input0\[0\] is 43"):
        model(np.ones((43, 6), np.float32), scales)
    assert model(rows=np.ones((48, 6), np.float32), scales=scales).tolist() == [[2] * 6] * 6


def test_size_1_is_allowed_only_where_eager_agrees_whatever_the_caller_vouches(windows):
    model = devbound.load(windows, 0, allow_sizes_below_2=True)
    assert model(np.ones((16, 1), np.float32), np.ones(2, np.float32)).tolist() == [[2], [2]]
    with pytest.raises(devbound.TensorMismatchError, match=r"input 1 \(scales\) .* expects float32 \[2 to"):
        model(np.ones((16, 6), np.float32), np.ones(1, np.float32))


def test_the_host_code_has_no_instructions_beyond_x86_64_v2(windows, tmp_path):
    with zipfile.ZipFile(windows) as package:
        [library] = [package.extract(name, tmp_path) for name in package.namelist() if name.endswith(".so")]
    code = subprocess.check_output(["objdump", "--disassemble", "--no-show-raw-insn", library], text=True)
    mnemonics = set(re.findall(r":\t(\w+)", code))
    assert "movups" in mnemonics and not [it for it in mnemonics if it.startswith("v") or it in ("shlx", "mulx")]


@pytest.mark.skipif(IS_SIMULATED, reason="PyTorch's runner needs a real GPU")
def test_pytorch_loads_the_package_too(windows):
    inputs = on_gpu(24, 5), on_gpu(4)
    torch.testing.assert_close(
        torch._inductor.aoti_load_package(str(windows))(*inputs), modules.WholeWindows()(*inputs)
    )


def test_pytorchs_cpu_tensors_give_cpu_tensors_on_the_simulator(windows):
    code = f"""
import devbound, torch
model, inputs = devbound.load({str(windows)!r}, torch.device("cuda:1")), (torch.ones(16, 3), torch.ones(2))
out = torch.empty(2, 3)
for actual in (model(*inputs), model.submit(*inputs).result(), model(*inputs, out=out), out):
    torch.testing.assert_close(actual, torch.full((2, 3), 2.0))
"""
    plain = {"LD_PRELOAD": "", "DEVBOUND_DRIVER": devbound.SIMULATOR, "DEVBOUND_SIM_DEVICES": "2"}
    subprocess.run([sys.executable, "-c", code], env=os.environ | plain, check=True)


def accumulator_methods():
    adding = devbound.Example(
        [on_gpu(5), torch.zeros(1, dtype=torch.int64).cuda()], dynamic_shapes=[{0: Dim("n")}, None]
    )
    return {"add": adding, "read": devbound.Example(kwargs={"offsets": {"late": on_gpu(1)}})}


@pytest.mark.slow
def test_methods_share_one_copy_of_the_weights_and_a_state_that_starts_clean(tmp_path):
    module, path = modules.Accumulator().cuda(), tmp_path / "model.pt2"
    module.total.fill_(7)
    devbound.export(module, path, methods=accumulator_methods(), state="zeros")
    assert module.total.cpu().eq(7).all() and [it.name for it in tmp_path.iterdir()] == ["model.pt2"]
    with zipfile.ZipFile(path) as package:
        assert len([name for name in package.namelist() if "/weights/weight" in name]) == 2

    model, counter = devbound.load(path, 0), np.zeros(1, np.int64)
    add, read = model.methods["add"], model.methods["read"]
    assert [(it.path, it.is_changed, it.min_shape) for it in add.inputs] == [
        ("rows", False, (0,)),
        ("counter", True, (1,)),
    ]
    assert json.loads(add.metadata["devbound.signature"])["state"] == ["total"]
    add(np.float32([3]), counter)
    assert (read(offsets={"late": np.float32([1])})["total"][[0, -1]].tolist(), counter[0]) == ([4, 1], 1)
    if not IS_SIMULATED:
        runners = load_pt2(str(path), load_weights_from_disk=True).aoti_runners
        runners["add"](torch.tensor([1.0, 2.0]).cuda(), torch.zeros(1, dtype=torch.int64).cuda())
        assert runners["read"](offsets={"late": torch.ones(1).cuda()})["total"][0] == 4


def test_a_state_that_may_have_been_used_is_refused(tmp_path):
    module = modules.Accumulator().cuda()
    module.add(on_gpu(2), on_gpu(1))
    with pytest.raises(devbound.ExportError, match='the buffer total, which is not all zeros.*state="zeros"'):
        devbound.export(module, tmp_path / "model.pt2", methods=accumulator_methods())
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_package_that_differs_from_eager_leaves_the_older_file(tmp_path):
    path = tmp_path / "model.pt2"
    path.write_text("older")
    with pytest.raises(devbound.ExportError, match=r"forward at the shapes \[4\] differs from eager PyTorch: output 0"):
        devbound.export(modules.CountsInPython(), path, on_gpu(4))
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "older")


@pytest.mark.slow
def test_derived_sizes_and_a_permuted_example_need_no_declaration(tmp_path):
    path, half = tmp_path / "model.pt2", Dim("half", min=2, max=50)
    shapes = [{0: 2 * half}, {0: Dim("high", max=9), 1: Dim("wide", max=9), 2: half + 1}, None]
    devbound.export(modules.Related(), path, [on_gpu(8), on_gpu(5, 3, 4).permute(1, 2, 0), 3], dynamic_shapes=shapes)
    model, inputs = devbound.load(path, 0), (torch.randn(12), torch.randn(1, 7, 7))
    for actual, expected in zip(model(*[it.numpy() for it in inputs]), modules.Related()(*inputs, 3), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4)
    for length, depth in [(12, 6), (13, 7), (2, 2)]:
        with pytest.raises(devbound.TensorMismatchError):
            model(np.zeros(length, np.float32), np.zeros((2, 2, depth), np.float32))


def test_a_difference_is_put_down_to_rounding_only_as_far_as_eager_itself_is_off():
    module, example = modules.Accumulator().cuda().bfloat16(), accumulator_methods()["add"]
    traced, counter = Traced(module, "add", example), example.args[1]
    state = State(module, traced.state)
    # In 8 bits of precision, 256 + 1 is 256.
    steps = [(traced, [torch.tensor([it]).cuda(), counter]) for it in (256.0, 1.0, -254.0)]
    with torch.no_grad():
        results = [traced.run_eagerly(inputs) for _, inputs in steps]
        assert noise_of(steps[:1], results[0], state) == 0
        assert noise_of(steps, results[2], state) == pytest.approx(1 / 3)
    assert (module.total.dtype, module.total.cpu()[0]) == (torch.bfloat16, 2)


def test_mistakes_are_refused_before_the_compilation(tmp_path):
    module, path = modules.Accumulator(), tmp_path / "model.pt2"
    with pytest.raises(devbound.ExportError, match="on the CPU; move them to one GPU"):
        devbound.export(module, path, [torch.zeros(2)])
    with pytest.raises(devbound.ExportError, match="must end in .pt2"):
        devbound.export(module.cuda(), tmp_path / "model.pte")
    with pytest.raises(devbound.ExportError, match="Accumulator has no method 'subtract'"):
        devbound.export(module, path, methods={"subtract": devbound.Example()})


def test_a_guard_is_written_so_that_it_holds_for_the_same_sizes():
    size = sympy.Symbol("s", integer=True, positive=True)
    for guard in [
        sympy.Ne(FloorDiv(size - 7, 3), 1),
        sympy.Or(sympy.Eq(Mod(size, 4), 0), sympy.And(size > 9, size**2 <= 200)),
        sympy.Not(sympy.Or(sympy.Min(size, 5) < 3, TruncToInt(1.5 * ToFloat(size)) > 20)),
    ]:
        written = formulas.clauses(guard, {size: "s"})
        for value in range(2, 20):
            assert all(eval(clause, {"s": value}) for clause in written) == bool(guard.subs(size, value)), written
    with pytest.raises(devbound.ExportError, match="which a package cannot state"):
        formulas.clauses(TruncToInt(0.1 * ToFloat(size)) > 1, {size: "s"})
