//! The precision setting, and when it matters.

use devbound::ffi::*;
use serde_json::{Value, json};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
#[repr(u64)]
pub enum Precision {
    /// Never TF32
    Strict = DEVBOUND_PRECISION_STRICT,
    /// TF32 in convolutions, as PyTorch does by default
    Pytorch = DEVBOUND_PRECISION_PYTORCH,
    /// TF32 in convolutions and products
    Tf32 = DEVBOUND_PRECISION_TF32,
}

pub fn kinds_of_work(convolutions: bool, products: bool) -> Option<&'static str> {
    match (convolutions, products) {
        (true, true) => Some("convolutions and products"),
        (true, false) => Some("convolutions"),
        (false, true) => Some("products"),
        (false, false) => None,
    }
}

/// A line that says what another setting would change, if the setting matters to the program, and the same for programs.
pub fn describe(info: &devbound_program_info) -> (Option<String>, Value) {
    let (convolutions, products) = (info.has_float32_convolutions != 0, info.has_float32_products != 0);
    let (name, faster) = match info.precision {
        DEVBOUND_PRECISION_STRICT if convolutions => ("strict", Some("pytorch")),
        DEVBOUND_PRECISION_STRICT => ("strict", Some("tf32")),
        DEVBOUND_PRECISION_PYTORCH => ("pytorch", products.then_some("tf32")),
        _ => ("tf32", None),
    };
    let advice = faster.map_or("--precision strict keeps every digit".into(), |faster| {
        format!("--precision {faster} may be faster, and keeps fewer digits")
    });
    let line = kinds_of_work(convolutions, products)
        .map(|kinds| format!("precision {name}, which matters to its float32 {kinds}: {advice}"));
    (line, json!({ "setting": name, "float32_convolutions": convolutions, "float32_products": products }))
}
