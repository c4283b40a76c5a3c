use super::{assert_refused, fixture, forward_payload, package, program, replaced};
use crate::format::payload::{self, Weights};
use crate::format::ptd::Ptd;
use crate::format::pte::{Pte, Source, is_pte};
use crate::format::{DType, Dim};

#[test]
fn a_method_gives_its_types_shapes_and_compile_specs() {
    let bytes = program("et16-encoder");
    let method = Pte::parse(&bytes).unwrap().method("forward").unwrap();
    let (input, output) = (&method.inputs[0], &method.outputs[0]);
    assert_eq!((input.dtype, &input.dims[..]), (DType::Int64, &[1, 32].map(Dim::fixed)[..]));
    assert_eq!((output.dtype, &output.dims[..]), (DType::Float32, &[1, 64].map(Dim::fixed)[..]));
    assert_eq!(input.dim_order, [0, 1]);
    assert!(method.compile_specs.contains(&("target_device", b"cuda:0")));
}

#[test]
fn outputs_are_traced_through_the_copies_to_the_delegate() {
    let bytes = program("et16-dynamic");
    let method = Pte::parse(&bytes).unwrap().method("forward").unwrap();
    assert_eq!(method.delegate_inputs, [0, 1]);
    assert_eq!(method.output_sources, [Source::DelegateOutput(1), Source::DelegateOutput(0)]);
    assert_eq!(method.outputs[0].dims, [64, 16].map(Dim::up_to));
}

#[test]
fn a_method_without_copies_passes_its_tensors_straight_through() {
    for model in ["et12-mlp", "et16-device-io"] {
        let bytes = program(model);
        let method = Pte::parse(&bytes).unwrap().method("forward").unwrap();
        assert_eq!((method.delegate_inputs, method.output_sources), (vec![0], vec![Source::DelegateOutput(0)]));
    }
}

#[test]
fn an_input_changed_in_place_is_written_back_and_returned_first() {
    let bytes = program("et16-inplace");
    let method = Pte::parse(&bytes).unwrap().method("forward").unwrap();
    assert_eq!(method.write_backs, [(0, 0)]);
    assert_eq!(method.output_sources, [Source::DelegateOutput(0), Source::DelegateOutput(1)]);
}

#[test]
fn an_unknown_method_is_refused_with_those_that_exist() {
    assert_refused(Pte::parse(&program("et16-methods")).unwrap().method("run"), r#"["forward", "peek"]"#);
}

#[test]
fn what_runs_outside_one_cuda_delegate_is_refused_by_name() {
    let forward = |bytes: &[u8]| Pte::parse(bytes).unwrap().method("forward").map(drop);
    assert_refused(forward(&program("et16-delegates")), "the CPU operator aten::tanh and 2 calls of CudaBackend");
    assert_refused(forward(&replaced(&program("et16-mlp"), b"CudaBackend", b"MetalKernel")), "backend MetalKernel");
}

#[test]
fn another_format_or_version_is_refused_as_such() {
    assert!(!is_pte(&package("pt2-branch")));
    assert_refused(Pte::parse(&package("pt2-branch")), "not an ExecuTorch .pte");
    assert_refused(Ptd::parse(&program("et16-mlp")), "not an ExecuTorch .ptd");
    assert_refused(Pte::parse(&replaced(&program("et16-mlp"), b"ET12", b"ET13")), "format ET13");
    assert_refused(payload::parse(b"ETCUDAFQN1", "forward"), "layout ETCUDAFQN1");
}

#[test]
fn a_library_with_changed_code_fails_its_digest() {
    let bytes = replaced(&program("et16-mlp"), b"cudaMalloc", b"cudaMallok");
    let pte = Pte::parse(&bytes).unwrap();
    let variant = &forward_payload(&pte).variants[0];
    assert_refused(variant.verify(pte.named_data(&variant.library_key).unwrap()), "SHA-256");
}

#[test]
fn every_named_weight_is_in_the_weights_file() {
    let (bytes, data) = (program("et16-mlp"), fixture("et16-mlp", "aoti_cuda_blob.ptd"));
    let Weights::Named(weights) = forward_payload(&Pte::parse(&bytes).unwrap()).weights else { panic!("a blob") };
    let views: Vec<_> = weights.iter().map(|weight| (weight.name.as_str(), &weight.sizes[..])).collect();
    // The last bias is so small that the compiler wrote it into a kernel.
    assert_eq!(views, [("0.weight", &[16, 8][..]), ("0.bias", &[16]), ("2.weight", &[4, 16])]);
    for weight in &weights {
        assert_eq!(Ptd::parse(&data).unwrap().get(&weight.storage_key).unwrap().len(), weight.storage_bytes);
    }
}

#[test]
fn a_weight_that_reaches_past_its_storage_is_refused() {
    let bytes = program("et16-mlp");
    let sound = Pte::parse(&bytes).unwrap().method("forward").unwrap().payload;
    let sizes = |rows: i64| [rows.to_le_bytes(), 8_i64.to_le_bytes()].concat();
    for rows in [17, -1, i64::MAX] {
        assert_refused(
            payload::parse(&replaced(sound, &sizes(16), &sizes(rows)), "forward"),
            "\"0.weight\" is corrupt",
        );
    }
}

#[test]
fn the_older_payloads_name_one_library_and_one_blob() {
    let (bytes, data) = (program("et12-mlp"), fixture("et12-mlp", "aoti_cuda_blob.ptd"));
    let pte = Pte::parse(&bytes).unwrap();
    let empty = forward_payload(&pte);
    assert!(pte.named_data(&empty.variant_for(120).unwrap().library_key).unwrap().starts_with(b"\x7fELF"));
    let Weights::Blob { key } = empty.weights else { panic!("named weights") };
    assert!(Ptd::parse(&data).unwrap().get(&key).is_some());

    let two_lines = payload::parse(b"ab_so_blob\ncd_weights_blob", "forward").unwrap();
    assert_eq!(two_lines.variants[0].library_key, "ab_so_blob");
    assert_eq!(two_lines.weights, Weights::Blob { key: "cd_weights_blob".into() });
}

#[test]
fn a_native_variant_is_preferred_to_the_fallback() {
    let payload = forward_payload(&Pte::parse(&program("et16-variants")).unwrap());
    let choice = |sm| payload.variant_for(sm).map(|variant| (variant.target_sm, variant.fallback_only));
    assert_eq!(
        [75, 80, 90, 120].map(choice),
        [Some((80, false)), Some((80, false)), Some((90, false)), Some((80, true))]
    );
    assert_eq!(forward_payload(&Pte::parse(&program("et16-mlp")).unwrap()).variant_for(100).unwrap().target_sm, 90);
}
