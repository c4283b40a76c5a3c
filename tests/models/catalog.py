"""Every fixture by name: which model, and how it is exported."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

import decoders
import drawn
import features
import foreign
import generated
import hazards
import layouts
import networks
import operator_families
import rare_operators
import tensor_maps
from cases import Model
from inductor import default_package, package, package_without_cudnn, standalone_package
from programs import program, program_with_device_tensors, program_with_tanh_on_cpu, program_with_variants


@dataclass(frozen=True)
class Fixture:
    build: Callable[[], Model]
    export: Callable[[Model, Path], None]

    def seeded_model(self) -> Model:
        torch.manual_seed(0)
        model = self.build()
        model.module.eval()
        return model


def standalone_with(options: dict[str, bool]) -> Callable[[Model, Path], None]:
    return partial(standalone_package, options=options)


def default_with(options: dict[str, bool | str]) -> Callable[[Model, Path], None]:
    return partial(package, options=options)


package_for_cpu = partial(package, options={}, device="cpu")

PICKLED: dict[str, bool | str] = {
    "aot_inductor.package_constants_in_so": False,
    "aot_inductor.package_constants_on_disk_format": "pickle_weights",
}
UNCHECKED: dict[str, bool | str] = {
    "size_asserts": False,
    "scalar_asserts": False,
    "aot_inductor.check_lowerbound": False,
}
AVX2: dict[str, bool | int] = {"cpp.vec_isa_ok": True, "cpp.simdlen": 256}
TMA_PRODUCTS: dict[str, bool | str] = {
    "max_autotune_gemm": True,
    "max_autotune_gemm_backends": "TRITON",
    "triton.enable_persistent_tma_matmul": True,
    "test_configs.autotune_choice_name_regex": "tma",
}
TMA_POINTWISE: dict[str, bool | str] = {
    "triton.use_tensor_descriptor": True,
    "triton.enable_host_side_tma": True,
    "assume_aligned_inputs": True,
}
# PyTorch does not embed the kernels that fold constants, so they must stay in files.
FOLDING = {
    "aot_inductor.use_runtime_constant_folding": True,
    "aot_inductor.embed_kernel_binary": False,
    "aot_inductor.emit_multi_arch_kernel": False,
}

LARGE = {
    "et16-minilm": Fixture(networks.minilm, program),
    "et16-resnet18": Fixture(networks.resnet18, program),
    "et16-decoder": Fixture(networks.decoder, program),
    "pt2default-resnet18": Fixture(networks.resnet18, default_package),
}

SMALL = {
    "et12-mlp": Fixture(networks.mlp, partial(program, version="1.2")),
    "et16-mlp": Fixture(networks.mlp, program),
    "et16-convnet": Fixture(networks.convnet, program),
    "et16-encoder": Fixture(networks.encoder, program),
    "et16-dynamic": Fixture(features.dynamic_batch, program),
    "et16-stateful": Fixture(features.linear_total, program),
    "et16-methods": Fixture(features.two_methods, program),
    "et16-delegates": Fixture(features.two_stages, program_with_tanh_on_cpu),
    "et16-device-io": Fixture(features.affine, program_with_device_tensors),
    "et16-variants": Fixture(features.affine, program_with_variants),
    "et16-cuda1": Fixture(features.affine, partial(program, specs={"target_device": b"cuda:1"})),
    "et16-inplace": Fixture(features.in_place, program),
    "et16-index-put": Fixture(features.index_put, program),
    "et16-scatter": Fixture(features.scatter, program),
    "et16-sort": Fixture(features.sort, program),
    "et16-random": Fixture(features.random_numbers, program),
    "pt2-encoder": Fixture(networks.encoder, standalone_package),
    "pt2-branch": Fixture(features.branch, standalone_package),
    "pt2-dtypes": Fixture(features.every_dtype, standalone_package),
    "pt2-views": Fixture(features.views, standalone_package),
    "pt2-inplace": Fixture(features.in_place, standalone_package),
    "pt2-channels-last": Fixture(features.channels_last, standalone_package),
    # The library would otherwise demand sizes of at least 2, whatever range was exported.
    "pt2-dynamic": Fixture(features.two_dynamic_sizes, standalone_with({"aot_inductor.check_lowerbound": False})),
    "pt2-index": Fixture(features.masked_index, standalone_package),
    "pt2-item": Fixture(features.data_dependent_size, standalone_package),
    "pt2-cpu-step": Fixture(features.cpu_step, standalone_package),
    "pt2-random": Fixture(features.random_numbers, standalone_package),
    "pt2-aten-random": Fixture(features.random_numbers, standalone_with({"fallback_random": True})),
    "pt2-stateful": Fixture(features.running_total, standalone_package),
    "pt2-folding": Fixture(features.foldable_weights, standalone_with(FOLDING)),
    "pt2default-mlp": Fixture(networks.mlp, default_package),
    "pt2default-convnet": Fixture(networks.convnet, default_package),
    "pt2default-encoder": Fixture(networks.encoder, default_package),
    "pt2default-attention": Fixture(features.fused_attention, default_package),
    "pt2default-attention-dynamic": Fixture(operator_families.dynamic_attention, default_package),
    "pt2default-quantized": Fixture(operator_families.quantized_products, default_package),
    "pt2default-bags": Fixture(operator_families.embedding_bags, default_package),
    "pt2default-selections": Fixture(operator_families.selections, default_package),
    "pt2default-spectra": Fixture(operator_families.spectra, default_package),
    "pt2default-rotations": Fixture(operator_families.rotations, default_package),
    "pt2default-pickled": Fixture(features.assorted_weights, default_with(PICKLED)),
    "pt2default-reinterpreted": Fixture(layouts.reinterpreted_input, default_package),
    "pt2default-derived": Fixture(layouts.derived_sizes, default_package),
    "pt2default-like-bounds": Fixture(layouts.like_bounds, default_package),
    "pt2default-automatic-sizes": Fixture(layouts.automatic_sizes, default_package),
    "pt2default-swapped-sizes": Fixture(layouts.swapped_sizes, default_package),
    "pt2default-indexed-mask": Fixture(layouts.indexed_mask, default_package),
    "pt2default-row-lookup": Fixture(features.row_lookup, default_package),
    "pt2default-summed": Fixture(layouts.summed_sizes, default_package),
    "pt2default-indexing": Fixture(generated.indexing, default_package),
    "pt2default-reductions": Fixture(generated.reductions, default_package),
    "pt2default-mathematics": Fixture(generated.mathematics, default_package),
    "pt2default-constant-tables": Fixture(generated.constant_tables, default_package),
    "pt2default-decoder": Fixture(decoders.one_row, default_package),
    "pt2default-decoder-rows": Fixture(decoders.several_rows, default_package),
    "pt2default-experts": Fixture(decoders.experts, default_package),
    "pt2default-ragged-products": Fixture(decoders.ragged_products, default_package),
    "pt2default-packed-weights": Fixture(decoders.packed_weights, default_package),
    "pt2default-shared-factors": Fixture(decoders.shared_factors, default_package),
    **{
        f"pt2default-drawn-{make.__name__}-{seed}": Fixture(partial(make, seed), default_package)
        for make in (drawn.convolutions, drawn.products, drawn.attention)
        for seed in range(drawn.SEEDS)
    },
    "pt2default-inverse-spectra": Fixture(rare_operators.inverse_spectra, default_package),
    "pt2default-detections": Fixture(rare_operators.detections, default_package),
    "pt2default-ranks": Fixture(rare_operators.ranks_and_samples, default_package),
    "pt2default-longer-table": Fixture(hazards.longer_table, default_package),
    "pt2default-many-pairs": Fixture(hazards.many_pairs, default_package),
    "pt2default-convolution-without-cudnn": Fixture(hazards.two_convolutions, package_without_cudnn),
    "pt2default-tensor-maps": Fixture(tensor_maps.tiled_sums, default_package),
    "pt2default-tma-products": Fixture(tensor_maps.half_product, default_with(TMA_PRODUCTS)),
    "pt2default-scrambled": Fixture(layouts.scrambled_examples, default_with(UNCHECKED)),
    "pt2default-counted": Fixture(features.counted_change, default_package),
    "pt2default-dynamic-layers": Fixture(features.dynamic_layers, default_package),
    "pt2default-pieces": Fixture(features.pieces, default_package),
    "pt2default-cpu": Fixture(features.affine, package_for_cpu),
    "pt2default-cpu-stateful": Fixture(features.running_total, package_for_cpu),
    "pt2default-cpu-inplace": Fixture(features.in_place, package_for_cpu),
    "pt2default-cpu-scrambled": Fixture(layouts.scrambled_examples, package_for_cpu),
    "pt2default-cpu-vectorized": Fixture(features.sines, partial(package, options=AVX2, device="cpu")),
    "pt2default-cpu-custom": Fixture(partial(foreign.on_rows, foreign.Custom), package_for_cpu),
    "pt2default-cpu-statistics": Fixture(partial(foreign.on_rows, foreign.Statistics), package_for_cpu),
    "pt2default-cpu-algebra": Fixture(partial(foreign.on_six_rows, foreign.Algebra), package_for_cpu),
    "pt2default-cpu-options": Fixture(partial(foreign.on_six_rows, foreign.Options), package_for_cpu),
    "pt2default-cpu-inverse": Fixture(partial(foreign.on_six_rows, foreign.Inverse), package_for_cpu),
    "pt2default-custom": Fixture(partial(foreign.on_rows, foreign.Custom), default_package),
    "pt2default-scaled": Fixture(partial(foreign.on_rows, foreign.Scaled), default_package),
    "pt2default-statistics": Fixture(partial(foreign.on_rows, foreign.Statistics), default_package),
    "pt2default-algebra": Fixture(partial(foreign.on_six_rows, foreign.Algebra), default_package),
    "pt2default-pooling": Fixture(partial(foreign.on_six_rows, foreign.Pooling), default_package),
    "pt2default-inverse": Fixture(partial(foreign.on_six_rows, foreign.Inverse), default_package),
    "et16-scrambled": Fixture(layouts.scrambled_examples, program),
    "et15-mlp": Fixture(networks.mlp, partial(program, version="1.5")),
    "et16-derived": Fixture(layouts.derived_sizes, program),
    "et16-torch215-mlp": Fixture(networks.mlp, program),
    "et16-torch215-methods": Fixture(features.two_methods, program),
    "pt2default-torch216-attention": Fixture(operator_families.dynamic_attention, default_package),
    "pt2default-torch216-convnet": Fixture(networks.convnet, default_package),
    "pt2default-torch216-scrambled": Fixture(layouts.scrambled_examples, default_package),
    "pt2default-torch216-tma": Fixture(features.affine, default_with(TMA_POINTWISE)),
    "pt2default-torch216-derived": Fixture(layouts.derived_sizes, default_with(UNCHECKED)),
    "pt2default-projections": Fixture(features.projections, default_package),
    "pt2default-ops": Fixture(features.library_calls, default_package),
}

FIXTURES = LARGE | SMALL
