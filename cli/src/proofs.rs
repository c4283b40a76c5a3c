//! How many of a method's generated kernels are proved.

use devbound::KernelProofs;
use serde_json::{Value, json};

pub fn lines(proofs: &KernelProofs) -> Vec<String> {
    let KernelProofs { generated, proved, why_unproved, .. } = proofs;
    let count = (*generated > 0).then(|| format!("kernels proved at each call's sizes: {proved} of {generated}"));
    count
        .into_iter()
        .chain(why_unproved.iter().map(|why| format!("  {}", why.replace(char::is_control, " "))))
        .collect()
}

pub fn json(proofs: &KernelProofs) -> Value {
    json!({ "generated": proofs.generated, "proved": proofs.proved, "why_unproved": proofs.why_unproved })
}
