//! The imports that we lack: who else supplies them, and what a user can do about the rest.

use itertools::Itertools;

use crate::aoti::file::Package;
use crate::aoti::file::obstacles::{is_for_cpu, lacks_entry_point};
use crate::aoti::foreign::libtorch::Forwarded;
use crate::aoti::foreign::{Foreign, proxy};
use crate::aoti::imports::foreign::{PROXY_IMPORT, find_shim};
use crate::aoti::imports::{find_named, resolve};
use crate::error::{Result, fail};
use crate::format::library::Library as Elf;
use crate::ops::host;

/// The newest of the library's functions that every load calls.
const ENTRY_POINTS: [&str; 3] =
    ["ContainerCreateWithDevice", "ContainerRunSingleThreaded", "ContainerGetConstantDataSize"];

const COLLECTIVES: &str = "these are collectives of torch.distributed, and a program runs on one GPU, so export the model \
     whole, or export its parts between the collectives and exchange their results yourself";

/// Refuses a library that is too old, or needs what nobody supplies. Otherwise says who runs the operators that we lack.
pub fn accept_library(elf: &Elf, package: Option<&Package>, may_use_libtorch: bool) -> Result<Foreign> {
    let proxy_calls = package.and_then(|package| package.proxy_calls).map_or(Ok(Vec::new()), proxy::parse)?;
    let mut found = Foreign { proxy_calls, ..Foreign::default() };
    let names = found.proxy_calls.iter().map(|call| call.operator.clone()).sorted().dedup().collect_vec();
    let mut host_has = |name: &str| host::find(name).map(|it| found.hosted.insert(name.into(), it)).is_some();
    // Ours come after the host's here, since only those can also work on the CPU.
    let we_have = |name: &str| find_named(name).is_some() && !is_for_cpu(elf);
    let lacking = names.iter().filter(|name| !host_has(name) && !we_have(name)).collect_vec();
    let collectives = lacking.iter().filter(|name| name.contains("c10d")).join(", ");
    if !collectives.is_empty() {
        fail!(DEVBOUND_ERROR_UNSUPPORTED, "the model calls {collectives}: {COLLECTIVES}");
    }
    let lacking = lacking.iter().join(", ");
    if !lacking.is_empty() {
        fail!(
            DEVBOUND_ERROR_UNSUPPORTED,
            "the model calls operators that have no function in PyTorch's C interface: {lacking}. Decompose them \
                 before exporting, register operators of your own under those names, or define them in PyTorch and \
                 load it from Python with libtorch=True"
        );
    }
    let mut missing = Vec::new();
    let mut forwarded = Vec::new();
    for import in missing_imports(elf) {
        match find_shim(import) {
            None if import == PROXY_IMPORT && !names.is_empty() => {}
            Some((shim, ..)) if host_has(shim.operator) => {}
            Some((shim, family, _)) if may_use_libtorch => forwarded.push((import, (shim.function, family))),
            _ => missing.push(import),
        }
    }
    if !missing.is_empty() {
        let advice = advice(missing).join(" ");
        fail!(DEVBOUND_ERROR_UNSUPPORTED, "the model imports functions that devbound lacks. {advice}");
    }
    for (import, key) in forwarded {
        found.forwarded.insert(key, Forwarded::find(import, is_for_cpu(elf))?);
    }
    let lacking = ENTRY_POINTS.iter().find(|name| !elf.defines(&format!("AOTInductorModel{name}")));
    lacking.map_or(Ok(found), |name| Err(lacks_entry_point(name)))
}

/// The functions of PyTorch or CUDA that the library needs and we lack, sorted.
pub fn missing_imports<'a>(library: &Elf<'a>) -> Vec<&'a str> {
    const PREFIXES: &[&str] = &[
        "aoti_",
        "torch_",
        "cuda",
        "cublas",
        "__cuda",
        "Sleef_",
        "_ZN2at",
        "_ZNK2at",
        "_ZN3c10",
        "_ZNK3c10",
        "_ZN5torch",
    ];
    let is_drivers = |name: &str| name.strip_prefix("cu").is_some_and(|rest| rest.starts_with(char::is_uppercase));
    let is_ours_to_supply = |name: &str| is_drivers(name) || PREFIXES.iter().any(|prefix| name.starts_with(prefix));
    let needed = library.imports().into_iter().filter(|import| !import.weak).map(|import| import.name);
    let mut missing: Vec<_> = needed.filter(|name| is_ours_to_supply(name) && resolve(name).is_none()).collect();
    missing.sort_unstable();
    missing
}

fn way_around(name: &str) -> &'static str {
    let has = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
    match name.strip_prefix("aoti_torch_") {
        _ if has(&["cuTensorMap"]) => "leave Inductor's TMA options off",
        _ if has(&["_c10d"]) => COLLECTIVES,
        _ if name.ends_with("_plain_mm") => {
            "these quantized products are kernels of ExecuTorch 1.5's own runtime, and cannot be registered, so export \
             with ExecuTorch 1.6, which puts its kernels into the file"
        }
        _ if name.starts_with("Sleef_") => {
            "this is libtorch's vector math for the CPU, so move the module and its example inputs to the GPU before \
             exporting, or set Inductor's cpp.vec_isa_ok to False"
        }
        _ if name.starts_with("_Z") => "replace the operators that call libtorch's C++ interface",
        Some(rest) if rest.starts_with("cpu_") => "move the module and its example inputs to the GPU before exporting",
        Some(rest) if rest.starts_with("cuda_") || rest.starts_with("aten_") => match () {
            () if has(&["backward"]) => "export the forward pass alone, under torch.no_grad()",
            () if has(&["attention"]) => "call scaled_dot_product_attention on float16, bfloat16 or float32",
            () if has(&["grouped_mm"]) => {
                "multiply for each expert, as experts_implementation=\"batched_mm\" does in transformers"
            }
            () if has(&["rnn", "lstm"]) => {
                "call torch.export.export() and run_decompositions() inside torch.backends.cudnn.flags(enabled=False), and \
                 compile outside it"
            }
            () if has(&["_cuda_rand", "bernoulli", "dropout", "uniform", "normal", "exponential"]) => {
                "call eval(), leave Inductor's fallback_random off, or pass the random numbers as an input"
            }
            () => "write the operator with others, or give run_decompositions() a decomposition of it",
        },
        _ if has(&["proxy_executor"]) => "decompose the operators that have no function in PyTorch's C interface",
        _ if has(&["_dtype_"]) => "convert to a type that devbound has",
        _ => "export with PyTorch 2.11 to 2.16 and default options, or use a newer devbound",
    }
}

/// A sentence for each way around some of the `missing` imports.
pub fn advice<'n>(missing: impl IntoIterator<Item = &'n str>) -> Vec<String> {
    let mut groups: Vec<(&str, Vec<&str>)> = Vec::new();
    let mut operators = Vec::new();
    for name in missing {
        operators.extend(find_shim(name).map(|(shim, ..)| shim.operator));
        let way = way_around(name);
        match groups.iter_mut().find(|(known, _)| *known == way) {
            Some((_, names)) => names.push(name),
            None => groups.push((way, vec![name])),
        }
    }
    let operators = operators.iter().sorted().dedup().join(", ");
    let other_ways = (!operators.is_empty()).then(|| {
        format!(
            "Or leave {operators} to libtorch, with the load option of that name, or to operators that you register."
        )
    });
    groups.into_iter().map(|(way, names)| format!("For {}: {way}.", names.join(", "))).chain(other_ways).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_advice_fits_what_is_missing() {
        let fitting = [
            ("aoti_torch_cuda__scaled_dot_product_flash_attention_quantized", "scaled_dot_product_attention on"),
            ("aoti_torch_cuda__scaled_dot_product_flash_attention_backward", "no_grad"),
            ("aoti_torch_cuda__cudnn_rnn", "compile outside it"),
            ("aoti_torch_cuda_cholesky_solve", "decomposition"),
            ("aoti_torch_cuda_bernoulli__float", "random numbers"),
            ("aoti_torch_cpu_mm_out", "to the GPU"),
            ("aoti_torch_cpu__c10d_functional_all_reduce_", "collectives of torch.distributed"),
            ("aoti_torch_cuda_int4_plain_mm", "export with ExecuTorch 1.6"),
            ("aoti_torch_dtype_float8_e8m0fnu", "a type"),
            ("cuTensorMapEncodeIm2col", "TMA"),
            ("cuCtxSetLimit", "newer devbound"),
            ("_ZN2at4_ops3add4callEv", "C++"),
        ];
        for (name, phrase) in fitting {
            let advice = advice([name])[0].replace(name, "it");
            assert!(advice.contains(phrase), "{name}: {advice}");
            assert_eq!(advice.contains("attention"), name.ends_with("attention_quantized"), "{name}: {advice}");
        }
    }

    #[test]
    fn imports_with_one_way_around_share_a_sentence() {
        let advice = advice(["aoti_torch_cuda_gcd", "cuTensorMapEncodeIm2col", "aoti_torch_cuda_mode"]);
        assert_eq!(advice.len(), 3);
        assert!(advice[2].starts_with("Or leave aten::gcd, aten::mode to libtorch"), "{advice:?}");
        assert!(advice[0].starts_with("For aoti_torch_cuda_gcd, aoti_torch_cuda_mode: "), "{advice:?}");
    }
}
