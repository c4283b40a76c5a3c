//! Just enough of x86-64's encoding to follow a function from its start up to its first branch.

/// Starts an instruction that only a CPU with AVX-512 has, and nothing else in 64-bit code.
const EVEX: u8 = 0x62;

/// Whether running `code` is sure to come to an AVX-512 instruction. False from the first one on that this reader does
/// not know, and it knows no branch.
pub fn starts_with_avx512(mut code: &[u8]) -> bool {
    while let Some(rest) = after_instruction(code) {
        code = rest;
    }
    code.first() == Some(&EVEX)
}

/// Knows those with which compilers set up a frame and clear an object.
fn after_instruction(code: &[u8]) -> Option<&[u8]> {
    const THREAD_SEGMENT: u8 = 0x64;
    let code = code.strip_prefix(&[THREAD_SEGMENT]).unwrap_or(code);
    let code = if let [0x40..=0x4f, after_rex @ ..] = code { after_rex } else { code };
    let is_move = |operands: &[u8]| operands.first().is_some_and(|modrm| modrm & 0x38 == 0);
    match code {
        // endbr64 and push.
        [0xf3, 0x0f, 0x1e, 0xfa, rest @ ..] | [0x50..=0x57, rest @ ..] => Some(rest),
        // xor, mov and lea; then vector moves and xors of AVX.
        [0x31 | 0x88..=0x8b | 0x8d, rest @ ..] | [0xc5, _, 0x11 | 0x29 | 0x57 | 0x7f | 0xef, rest @ ..] => {
            after_operands(rest, 0)
        }
        // Arithmetic with a constant.
        [0x83, rest @ ..] => after_operands(rest, 1),
        [0x81, rest @ ..] => after_operands(rest, 4),
        [0xc6, rest @ ..] if is_move(rest) => after_operands(rest, 1),
        [0xc7, rest @ ..] if is_move(rest) => after_operands(rest, 4),
        _ => None,
    }
}

/// `code` starts with a ModRM byte.
fn after_operands(code: &[u8], constant_bytes: usize) -> Option<&[u8]> {
    let (mode, register) = (code.first()? >> 6, code[0] & 7);
    let has_index_byte = mode != 3 && register == 4;
    let base = if has_index_byte { code.get(1)? & 7 } else { register };
    let displacement_bytes = match (mode, base) {
        (1, _) => 1,
        (2, _) | (0, 5) => 4,
        _ => 0,
    };
    code.get(1 + usize::from(has_index_byte) + displacement_bytes + constant_bytes..)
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
