"""Exports AOTInductor packages, and holds the compiler settings that ExecuTorch exports share."""

import dataclasses
import importlib
import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch._inductor import config
from torch.export import ExportedProgram

from cases import Model
from no_gpu import AbsentGpu

DEVICE = "cuda"
absent_gpu: AbsentGpu | None = None


def do_without_gpu(architecture: int) -> None:
    """From now on, this process compiles for a GPU that it does not have. It must come before `configure`."""
    global absent_gpu
    absent_gpu = AbsentGpu(architecture)


def configure(full_tuning: bool) -> None:
    """Sets up this process for one export. Without `full_tuning`, nearly no kernel is compiled only to be timed."""
    config.cpp.cxx = (None, os.fspath(Path(__file__).with_name("portable-g++")))
    config.cpp.vec_isa_ok = False
    config.aot_inductor.precompile_headers = False
    if full_tuning:
        config.max_autotune = True
        return
    config.triton.autotune_pointwise = False
    config.triton.num_decompose_k_splits = 0
    config.shape_padding = False

    def one_small_tile(_: object, tiles: list[Any]) -> list[Any]:
        return [dataclasses.replace(tiles[0], block_m=32, block_n=32, block_k=32, num_stages=2, num_warps=4)]

    # The heuristics import the lowerings, which expect this module's operators to be registered.
    importlib.import_module("torch.distributed._symmetric_memory")
    folder = "template_heuristics" if torch.__version__ < "2.15" else "heuristics.template"
    heuristic = importlib.import_module(f"torch._inductor.{folder}.triton").BaseConfigHeuristic
    mock.patch.object(heuristic, "_filter_configs", one_small_tile).start()


def own_kernels_only() -> dict[str, Any]:
    """The options under which matrix products and convolutions become Triton kernels."""
    return {
        "max_autotune": config.max_autotune,
        "max_autotune_gemm": True,
        "max_autotune_gemm_backends": "TRITON",
        "max_autotune_conv_backends": "TRITON",
    }


def trace(model: Model, method: str, example: tuple[Tensor, ...]) -> ExportedProgram:
    example = tuple(tensor.clone() for tensor in example)
    shapes: Any = torch.export.ShapesCollection()  # type: ignore[no-untyped-call]
    for tensor, dims in zip(example, model.dynamic_shapes or (), strict=False):
        shapes[tensor] = dims
    with mock.patch.object(model.module, "forward", getattr(model.module, method)):
        shapes = shapes if model.dynamic_shapes else None
        return torch.export.export(model.module, example, dynamic_shapes=shapes, strict=model.needs_strict_export)


def trace_on(model: Model, device: str) -> ExportedProgram:
    example = model.examples()["forward"]
    if absent_gpu and device == DEVICE:
        return absent_gpu.trace(model.module, example, partial(trace, model, "forward"))
    model.module.to(device)
    return trace(model, "forward", tuple(tensor.to(device) for tensor in example))


def compile_package(program: ExportedProgram, folder: Path, options: Mapping[str, Any]) -> None:
    path = os.fspath(folder / "model.pt2")
    torch._inductor.aoti_compile_and_package(program, package_path=path, inductor_configs=dict(options))


def package(model: Model, folder: Path, options: Mapping[str, Any], device: str = DEVICE) -> None:
    compile_package(trace_on(model, device), folder, options)


def default_package(model: Model, folder: Path) -> None:
    package(model, folder, {"max_autotune": False})


def package_without_cudnn(model: Model, folder: Path) -> None:
    with torch.backends.cudnn.flags(enabled=False):
        default_package(model, folder)


def standalone_package(model: Model, folder: Path, options: Mapping[str, Any] | None = None) -> None:
    """A package whose library holds its kernels and does not link libtorch."""
    standalone = {
        "aot_inductor.link_libtorch": False,
        "aot_inductor.embed_kernel_binary": True,
        "aot_inductor.emit_multi_arch_kernel": True,
    }
    package(model, folder, {**standalone, **own_kernels_only(), **(options or {})})
