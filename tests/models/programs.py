"""Exports ExecuTorch programs. ExecuTorch is imported late, since packages are exported without it."""

import contextlib
import importlib.metadata
import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch._inductor.codecache import CudaKernelParamCache
from torch._inductor.utils import fresh_cache
from torch.export import ExportedProgram

import inductor
from cases import Model


@contextlib.contextmanager
def adapted_backend(version: str) -> Iterator[Any]:
    """ExecuTorch's CUDA backend, with our compiler settings."""
    from executorch.backends.cuda.cuda_backend import CudaBackend

    installed = importlib.metadata.version("executorch")
    if not installed.startswith(f"{version}."):
        raise SystemExit(f"this model needs ExecuTorch {version}, not {installed}; put that first on PYTHONPATH")
    stock_options = CudaBackend.get_aoti_compile_options
    changes: dict[str, Any] = {
        "get_aoti_compile_options": lambda specs: stock_options(specs) | inductor.own_kernels_only()
    }
    if version != "1.2" and torch.__version__ < "2.15":
        # This context patches internals of PyTorch 2.15 to tune kernels. The file format does not depend on it.
        changes["get_extra_aoti_compile_context_manager"] = lambda _: contextlib.nullcontext()
        # Older PyTorch asks for the same shims by their ATen names.
        aten_names = dict.fromkeys(f"at::_ops::{name}::call" for name in ("index_Tensor", "randint_low_out"))
        shims = CudaBackend.get_supported_fallback_kernels() | aten_names
        changes["get_supported_fallback_kernels"] = lambda: shims
    with mock.patch.multiple(CudaBackend, **changes):
        yield CudaBackend


def lower(
    methods: dict[str, ExportedProgram],
    folder: Path,
    version: str = "1.6",
    specs: Mapping[str, bytes] | None = None,
    config: Any = None,
) -> None:
    from executorch.backends.cuda.cuda_partitioner import CudaPartitioner
    from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
    from executorch.exir.backend.compile_spec_schema import CompileSpec

    extra_specs = [CompileSpec(key, value) for key, value in (specs or {}).items()]
    with adapted_backend(version) as backend:
        partitioners = {
            name: [CudaPartitioner([backend.generate_method_name_compile_spec(name), *extra_specs])] for name in methods
        }
        any_operator = EdgeCompileConfig(_check_ir_validity=False)
        edge = to_edge_transform_and_lower(methods, partitioner=partitioners, compile_config=any_operator)
    lowered = edge.to_executorch(config)
    (folder / "model.pte").write_bytes(lowered.buffer)
    lowered.write_tensor_data_to_file(str(folder))


def program(model: Model, folder: Path, **options: Any) -> None:
    lower({name: inductor.trace(model, name, example) for name, example in model.examples().items()}, folder, **options)


def program_with_device_tensors(model: Model, folder: Path) -> None:
    from executorch.exir import ExecutorchBackendConfig
    from executorch.exir.passes import MemoryPlanningPass
    from executorch.exir.passes.propagate_device_config import PropagateDeviceConfig

    no_copies = PropagateDeviceConfig(skip_h2d_for_method_inputs=True, skip_d2h_for_method_outputs=True)
    planning = MemoryPlanningPass(alloc_graph_input=False)
    program(
        model, folder, config=ExecutorchBackendConfig(propagate_device_config=no_copies, memory_planning_pass=planning)
    )


def program_with_tanh_on_cpu(model: Model, folder: Path) -> None:
    """The partitioner takes every operator that it sees, so this hides one from it."""
    from executorch.backends.aoti import aoti_partitioner

    def all_but_tanh(graph: torch.fx.Graph) -> list[torch.fx.Node]:
        return [node for node in graph.nodes if "tanh" not in node.name]

    with (
        mock.patch.object(aoti_partitioner, "get_non_lowered_nodes", all_but_tanh),
        mock.patch.object(aoti_partitioner.AotiPartitioner, "ops_to_not_decompose", return_value=([], None)),
    ):
        program(model, folder)


@contextlib.contextmanager
def assembled_for(sm: str) -> Iterator[None]:
    """Assembles kernels for another GPU than this one. Sound only for PTX as plain as a pointwise kernel's."""
    store = CudaKernelParamCache.set

    def retarget(key: str, params: dict[str, Any], cubin: str, kind: str, ptx: str, ptx_kind: str) -> None:
        store(key, params, cubin, kind, re.sub(r"\.target sm_\w+", f".target sm_{sm}", ptx), ptx_kind)

    with (
        mock.patch.object(CudaKernelParamCache, "set", retarget),
        mock.patch("torch._inductor.codegen.cuda.compile_utils._nvcc_arch_as_compile_option", return_value=sm),
        fresh_cache(),
    ):
        yield


def program_with_variants(model: Model, folder: Path) -> None:
    """Native code for this GPU and for sm_80, and the latter's PTX as the fallback."""
    from executorch.backends.cuda.merge_ptes import CudaPteInput, merge_cuda_pte_files

    with tempfile.TemporaryDirectory() as other_folder:
        program(model, folder)
        with assembled_for("80"):
            program(model, Path(other_folder))
        native, other = (
            CudaPteInput(at / "model.pte", at / "aoti_cuda_blob.ptd") for at in (folder, Path(other_folder))
        )
        merged = bytes(merge_cuda_pte_files([native, other], fallback=other))
    (folder / "model.pte").write_bytes(merged)
