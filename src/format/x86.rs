//! Follows an x86-64 function from its start up to its first branch.

use iced_x86::{Decoder, DecoderOptions, FlowControl};

/// Starts an instruction that only a CPU with AVX-512 has, and nothing else in 64-bit code.
const EVEX: u8 = 0x62;

/// Whether running `code` is sure to come to an AVX-512 instruction, since no branch comes before it.
pub fn starts_with_avx512(mut code: &[u8]) -> bool {
    while let Some(rest) = after_instruction(code) {
        code = rest;
    }
    code.first() == Some(&EVEX)
}

/// `None` for a branch, for AVX-512, and for bytes that are no whole instruction.
fn after_instruction(code: &[u8]) -> Option<&[u8]> {
    let instruction = Decoder::new(64, code, DecoderOptions::NONE).decode();
    let goes_on = instruction.flow_control() == FlowControl::Next && code.first() != Some(&EVEX);
    goes_on.then(|| &code[instruction.len()..])
}

#[cfg(test)]
mod tests {
    use super::*;

    const VMOVDQU8: &str = "62f17f087f4704";
    /// As GCC 13 starts a constructor, and then some whose operands look like AVX-512.
    const INSTRUCTIONS: &str = "f30f1efa 55 4889e5 4157 4881ece0000000 4883e4c0 4889b520ffffff 64488b042528000000 \
        488945c8 31c0 48c70700000000 48c7470800000000 c687d000000000 c5f9efc0 c5fe7f442420 \
        48c7476262626262 488d0562626262";

    fn is_proved(instructions: &str) -> bool {
        starts_with_avx512(&hex::decode(instructions.replace(' ', "")).unwrap())
    }

    #[test]
    fn each_instruction_has_its_length_and_none_is_read_past_the_end() {
        for instruction in INSTRUCTIONS.split_whitespace().map(|text| hex::decode(text).unwrap()) {
            assert_eq!(after_instruction(&instruction), Some(&[][..]), "{instruction:x?}");
            assert!((0..instruction.len()).all(|cut| after_instruction(&instruction[..cut]).is_none()));
        }
    }

    #[test]
    fn only_avx512_that_comes_before_any_branch_is_proof() {
        assert!(is_proved(&format!("{INSTRUCTIONS} {VMOVDQU8}")));
        assert!(!is_proved(INSTRUCTIONS));
        // je, call, ret and xbegin.
        for branch in ["7407", "e800000000", "c3", "c7f807000000"] {
            assert!(!is_proved(&format!("{INSTRUCTIONS} {branch} {VMOVDQU8}")), "{branch}");
        }
    }
}
