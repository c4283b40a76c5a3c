//! Rewrites a kernel's PTX so that it can be launched while the kernel before it still runs.

use ptx::{Instruction, Module, Statement, Version, parse_statements};

use crate::format::image::target_of;
use crate::format::ptx_text::text_of;
use crate::loops::emit::FIRST_THAT_WAITS;

/// With these notes, code of ours names a later place to wait, and what to do until then.
const OWN_PLACE: &str = "wait";
const IF_EARLY: &str = "if early:";
/// The first version of PTX that can wait.
const FIRST_VERSION: Version = Version(7, 8);

/// The image's module as PTX in which every kernel first waits for the one before it. `None` if the image does not hold
/// PTX that its machine code for that architecture was made from.
pub fn waiting_ptx(image: &[u8], architecture: u32) -> Option<String> {
    let text = text_of(image, Some(architecture))?;
    let mut module = Module::parse(&text).ok()?;
    if architecture < FIRST_THAT_WAITS || module.header.version < FIRST_VERSION {
        return None;
    }
    if target_of(&module.header)?.sm < FIRST_THAT_WAITS {
        module.header.target = vec![format!("sm_{FIRST_THAT_WAITS}").into()];
    }
    for function in module.functions_mut() {
        let body = function.body.as_mut()?;
        for statement in body.iter_mut() {
            if let Statement::Instruction(instruction) = statement {
                make_load_plain(instruction);
            }
        }
        if function.is_entry {
            add_wait(body)?;
        }
    }
    Some(module.to_string())
}

/// The assembler is free to move a load of read-only memory to before the wait.
fn make_load_plain(instruction: &mut Instruction) {
    let mnemonic = instruction.mnemonic();
    if mnemonic == "ldu" || mnemonic == "ld" && instruction.has("nc") {
        let modifiers = instruction.opcode.split('.').skip(1).filter(|&modifier| modifier != "nc");
        instruction.opcode = Vec::from_iter(["ld"].into_iter().chain(modifiers)).join(".").into();
    }
}

fn add_wait(body: &mut Vec<Statement>) -> Option<()> {
    // Waiting comes first, so at most one earlier kernel is ever unfinished.
    let wait = ["griddepcontrol.wait", "griddepcontrol.launch_dependents"];
    let wait = wait.map(|it| Statement::Instruction(Instruction::new(None, it, "")));
    let is_load = |it: &Statement| it.instruction().is_some_and(|it| it.mnemonic() == "ld" && it.has("global"));
    let own_place = body.iter().take_while(|it| !is_load(it)).position(|it| matches!(it, Statement::Note(OWN_PLACE)));
    let mut start = Vec::new();
    for statement in body.drain(..own_place.unwrap_or(0)) {
        match statement {
            Statement::Note(note) if let Some(code) = note.strip_prefix(IF_EARLY) => {
                start.extend(parse_statements(code).ok()?);
            }
            other => start.push(other),
        }
    }
    body.splice(..0, start.into_iter().chain(wait));
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn module(version: &str, kernels: &str) -> String {
        format!("// Made by a compiler.\n.version {version}\n.target sm_70\n.address_size 64\n{kernels}")
    }

    const WAIT: &str = "griddepcontrol.wait; griddepcontrol.launch_dependents;";

    /// On one line.
    fn rewritten(version: &str, kernels: &str, architecture: u32) -> Option<String> {
        waiting_ptx(module(version, kernels).as_bytes(), architecture).map(|text| text.trim_end().replace('\n', " "))
    }

    #[test]
    fn every_kernel_waits_first_and_no_load_can_move_before_that() {
        let kernels =
            ".entry a(.param .u64 p) {ld.global.nc.v4.u32 x;}\n.func f() {ret;}\n.entry b() // {\n{ldu.global.u32 y;}";
        let expected = format!(
            ".version 8.4 .target sm_90 .address_size 64 .entry a(.param .u64 p) {{ {WAIT} ld.global.v4.u32 x; }} \
             .func f() {{ ret; }} .entry b() {{ {WAIT} ld.global.u32 y; }}"
        );
        assert_eq!(rewritten("8.4", kernels, 90), Some(expected));
    }

    #[test]
    fn a_kernel_may_prefetch_before_it_waits_but_not_load() {
        let starting_with = |first: &str| {
            let kernel = format!(".entry a() {{{first}\n//! if early: prefetch.L2 [p];\n//! wait\nret;}}");
            rewritten("8.4", &kernel, 90).unwrap()
        };
        assert!(starting_with("").contains(&format!("{{ prefetch.L2 [p]; {WAIT}")));
        assert!(starting_with("ld.global.nc.u32 x;").contains(&format!("{{ {WAIT} ld.global.u32 x; //! if early")));
    }

    #[test]
    fn what_cannot_be_proved_to_wait_is_left_alone() {
        assert_eq!(rewritten("8.4", ".entry a() {ret;}", 89), None);
        assert_eq!(rewritten("7.7", ".entry a() {ret;}", 90), None);
        assert_eq!(rewritten("8.4", ".entry a() {ret;", 90), None);
    }
}
