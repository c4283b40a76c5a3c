//! The formats, against real exporter output and damaged copies of it.

mod damage;
mod images;
mod libraries;
mod limits;
mod packages;
mod programs;

use std::path::PathBuf;

use super::{DType, Result, payload, pt2::Pt2, pte::Pte};

fn fixture(model: &str, file: &str) -> Vec<u8> {
    let stage = std::env::var_os("DEVBOUND_TEST_STAGE").expect("DEVBOUND_TEST_STAGE is not set; run `make test`");
    let path = PathBuf::from(stage).join("models").join(model).join(file);
    std::fs::read(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

fn program(model: &str) -> Vec<u8> {
    fixture(model, "model.pte")
}

fn package(model: &str) -> Vec<u8> {
    fixture(model, "model.pt2")
}

fn forward_payload(pte: &Pte<'_>) -> payload::Payload {
    payload::parse(pte.method("forward").unwrap().payload, "forward").unwrap()
}

/// The model library that an sm_90 GPU would run.
fn model_library(model: &str) -> Vec<u8> {
    if model.starts_with("pt2") {
        return Pt2::parse(&package(model)).unwrap().model("model").unwrap().library.to_vec();
    }
    let bytes = program(model);
    let pte = Pte::parse(&bytes).unwrap();
    pte.named_data(&forward_payload(&pte).variant_for(90).unwrap().library_key).unwrap().to_vec()
}

/// A copy with every `old` replaced by `new`, which is as long.
fn replaced(bytes: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let mut copy = bytes.to_vec();
    for (offset, _) in bytes.windows(old.len()).enumerate().filter(|&(_, window)| window == old) {
        copy[offset..offset + old.len()].copy_from_slice(new);
    }
    assert!(copy != bytes, "nothing was replaced");
    copy
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, cause: &str) {
    let message = result.err().expect("it was accepted").to_string();
    assert!(message.contains(cause), "{message:?} does not mention {cause:?}");
}

#[test]
fn each_type_is_found_again_by_its_numbers_and_its_name() {
    for &dtype in DType::ALL {
        let (code, bits) = dtype.dlpack();
        assert_eq!(DType::from_dlpack(code, bits), Some(dtype));
        assert_eq!(DType::from_torch(dtype.torch()), Some(dtype));
        assert_eq!(DType::from_name(&dtype.to_string()), Some(dtype));
    }
    assert_eq!(DType::from_dlpack(2, 8), None);
}
