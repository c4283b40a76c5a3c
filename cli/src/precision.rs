//! The precision setting, and when it matters.

use devbound::ProgramInfo;
use serde_json::{Value, json};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Precision {
    /// Never TF32
    Strict,
    /// TF32 in convolutions, as PyTorch does by default
    Pytorch,
    /// TF32 in convolutions and products
    Tf32,
}

impl From<Precision> for devbound::Precision {
    fn from(precision: Precision) -> Self {
        match precision {
            Precision::Strict => Self::Strict,
            Precision::Pytorch => Self::Pytorch,
            Precision::Tf32 => Self::Tf32,
        }
    }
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
pub fn describe(info: &ProgramInfo) -> (Option<String>, Value) {
    let (convolutions, products) = (info.has_float32_convolutions, info.has_float32_products);
    let (name, faster) = match info.precision {
        devbound::Precision::Strict if convolutions => ("strict", Some("pytorch")),
        devbound::Precision::Strict => ("strict", Some("tf32")),
        devbound::Precision::Pytorch => ("pytorch", products.then_some("tf32")),
        devbound::Precision::Tf32 => ("tf32", None),
    };
    let advice = faster.map_or("--precision strict keeps every digit".into(), |faster| {
        format!("--precision {faster} may be faster, and keeps fewer digits")
    });
    let line = kinds_of_work(convolutions, products)
        .map(|kinds| format!("precision {name}, which matters to its float32 {kinds}: {advice}"));
    (line, json!({ "setting": name, "float32_convolutions": convolutions, "float32_products": products }))
}
