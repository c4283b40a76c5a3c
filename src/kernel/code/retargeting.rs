//! Rewrites PTX for a GPU that it was not made for.

use ptx::{Instruction, Module, Statement, parse_statements};

use super::substitutes::substitute;
use crate::format::image::target_of;

/// The first architecture whose plain PTX has the instruction. `None` if only one architecture or family has it.
///
/// What is not listed is taken to be everywhere, and the driver's compiler has the last word.
fn first_architecture(instruction: &Instruction) -> Option<u32> {
    let has = |words: &[&str]| words.iter().any(|word| instruction.has(word));
    let is_bfloat16 = has(&["bf16", "bf16x2"]);
    let is_float8 = has(&["e4m3", "e5m2", "e4m3x2", "e5m2x2"]);
    Some(match instruction.mnemonic() {
        "wgmma" | "tcgen05" | "setmaxnreg" | "tensormap" => return None,
        "mma" if has(&["kind", "block_scale"]) => return None,
        "cvt" if has(&["e2m1x2", "e2m3x2", "e3m2x2", "ue8m0x2", "rs"]) => return None,
        "ldmatrix" | "stmatrix" if !has(&["m8n8"]) => return None,
        "redux" if has(&["f32"]) => return None,
        _ if has(&["f32x2"]) => 100,
        "ld" | "st" if has(&["v8"]) || has(&["v4"]) && has(&["b64", "u64", "s64", "f64"]) => 100,
        "min" | "max" if instruction.operands.matches(',').count() == 3 => 100,
        "stmatrix" | "griddepcontrol" | "elect" | "mapa" | "getctarank" => 90,
        _ if has(&["bulk", "cluster", "try_wait", "expect_tx", "s16x2", "u16x2"]) => 90,
        "fence" if has(&["async", "tensormap"]) => 90,
        "atom" | "red" if is_bfloat16 || has(&["v2", "v4", "v8"]) => 90,
        _ if is_float8 => 89,
        "cvt" if is_bfloat16 && !has(&["f32"]) || has(&["tf32"]) && !has(&["rna"]) => 90,
        "cvt" | "mma" | "fma" | "min" | "max" | "neg" | "abs" if is_bfloat16 => 80,
        _ if is_bfloat16 => 90,
        "mma" if has(&["f64"]) && !has(&["m8n8k4"]) => 90,
        "mma" if has(&["tf32", "f64", "m16n8k16", "m16n8k32", "m16n8k64"]) => 80,
        "createpolicy" | "redux" | "mbarrier" | "cp" => 80,
        "cvt" if has(&["f16x2", "tf32"]) => 80,
        "min" | "max" if has(&["NaN", "f16", "f16x2"]) => 80,
        _ if has(&["L2::cache_hint"]) => 80,
        "ldmatrix" | "tanh" => 75,
        "mma" if !has(&["m8n8k4"]) => 75,
        _ => 0,
    })
}

struct Rewriter {
    architecture: u32,
    /// Keeps the names in each substitute apart from all others.
    count: usize,
}

impl Rewriter {
    fn lacks(&self, instruction: &Instruction) -> bool {
        first_architecture(instruction).is_none_or(|first| first > self.architecture)
    }

    /// Statements that do the same with what the GPU has. A substitute may need substitutes itself.
    fn replacement(&mut self, instruction: &Instruction) -> Option<String> {
        self.count += 1;
        let prefix = format!("devbound_{}_", self.count);
        let code = substitute(instruction)?.replace('#', &prefix);
        let mut text = String::new();
        for statement in parse_statements(&code).ok()? {
            match statement.instruction().filter(|it| self.lacks(it)) {
                Some(lacking) => text += &self.replacement(lacking)?,
                None => text += &format!("{statement}\n"),
            }
        }
        Some(match instruction.predicate {
            None => format!("{{\n{text}}}\n"),
            Some(ptx::Predicate { register, is_negated }) => {
                let negation = if is_negated { "" } else { "!" };
                format!("@{negation}{register} bra {prefix}skip;\n{{\n{text}}}\n{prefix}skip:\n")
            }
        })
    }
}

/// The module as PTX that a GPU of that architecture can compile. An error is a predicate of its kernel.
pub fn retargeted(module: &Module, architecture: u32) -> Result<String, String> {
    let target = target_of(&module.header).filter(|target| !target.runs_on(architecture));
    let Some(target) = target else { return Ok(module.to_string()) };
    let mut rewriter = Rewriter { architecture: architecture.min(target.sm), count: 0 };
    let mut replacements = Vec::new();
    for instruction in module.functions().flat_map(|function| function.instructions()) {
        if rewriter.lacks(instruction) {
            let lacking = || format!("uses the instruction {}", instruction.opcode);
            replacements.push(rewriter.replacement(instruction).ok_or_else(lacking)?);
        }
    }

    let mut module = module.clone();
    module.header.target = vec![format!("sm_{}", rewriter.architecture).into()];
    let mut replacements = replacements.iter().map(|text| parse_statements(text).expect("it was printed as PTX"));
    for body in module.functions_mut().filter_map(|function| function.body.as_mut()) {
        for statement in std::mem::take(body) {
            match &statement {
                Statement::Instruction(it) if rewriter.lacks(it) => body.extend(replacements.next().unwrap()),
                _ => body.push(statement),
            }
        }
    }
    Ok(module.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rewritten(target: &str, body: &str, architecture: u32) -> Result<String, String> {
        let text = format!(".version 8.7 .target {target} .entry k() {{ {body} }}");
        retargeted(&Module::parse(&text).unwrap(), architecture).map(|text| text.replace('\n', " "))
    }

    #[test]
    fn the_target_becomes_the_earlier_of_the_two_architectures() {
        for (target, architecture, expected) in
            [("sm_90a", 120, "sm_90 "), ("sm_90a", 90, "sm_90a "), ("sm_120a", 86, "sm_86 "), ("sm_75", 90, "sm_75 ")]
        {
            assert!(rewritten(target, "ret;", architecture).unwrap().contains(expected), "{target} {architecture}");
        }
    }

    #[test]
    fn only_what_the_gpu_lacks_is_replaced() {
        let body = "@!%p add.bf16 %a, %b, %c;";
        assert!(rewritten("sm_90a", body, 120).unwrap().contains(body));
        let on_ampere = rewritten("sm_90a", body, 80).unwrap();
        assert!(on_ampere.contains("@%p bra") && on_ampere.contains("cvt.rn.bf16.f32 %a"), "{on_ampere}");
        assert!(!rewritten("sm_90a", body, 75).unwrap().contains("bf16"));
    }

    #[test]
    fn an_instruction_with_no_substitute_is_named() {
        let multiply = "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32";
        for (opcode, architecture) in [("wgmma.fence.sync.aligned", 120), (multiply, 75), ("add.bf16", 80)] {
            let refusal = rewritten("sm_90a", &format!("{opcode};"), architecture);
            assert_eq!(refusal, Err(format!("uses the instruction {opcode}")));
        }
    }
}
