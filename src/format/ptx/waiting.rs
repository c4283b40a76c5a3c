//! Rewrites a kernel's PTX so that it can be launched while the kernel before it still runs.

use super::{apply, text_of, version_of};
use crate::format::{image, lines};

/// Waiting comes first, so at most one earlier kernel is ever unfinished.
const PROLOGUE: &str = "\ngriddepcontrol.wait;\ngriddepcontrol.launch_dependents;\n";
/// With these, code of ours names a later place to wait, and what to do until then.
const IF_EARLY: &str = "// if early: ";
const OWN_PLACE: &str = "// if early: wait";
/// The first architecture and the first version of PTX that have those instructions.
pub const FIRST_ARCHITECTURE: u32 = 90;
const FIRST_VERSION: (u32, u32) = (7, 8);

/// The image's module as PTX in which every kernel first waits for the one before it. `None` if the image does not hold
/// PTX that its machine code for that architecture was made from.
pub fn waiting_ptx(bytes: &[u8], architecture: u32) -> Option<String> {
    let text = text_of(bytes, architecture)?;
    let built_for = *image::parse(text.as_bytes()).ok()?.architectures.first()?;
    if architecture < FIRST_ARCHITECTURE || version_of(&text)?.0 < FIRST_VERSION {
        return None;
    }
    let target = |sm: u32| format!(".target sm_{sm}");
    let text = text.replacen(&target(built_for.sm), &target(built_for.sm.max(FIRST_ARCHITECTURE)), 1);
    with_prologues(&without_read_only_loads(text.strip_suffix('\n').unwrap_or(&text)))
}

/// The assembler is free to move a load of read-only memory to before the wait.
fn without_read_only_loads(text: &str) -> String {
    let plain =
        |line: &str| if line.contains("ld.global") { line.replace(".nc.", ".") } else { line.replace("ldu.", "ld.") };
    let loads = lines::marked(text.as_bytes(), &[".nc.", "ldu."]);
    apply(text, loads.map(|line| (line.clone(), plain(&text[line]))).collect())
}

fn with_prologues(text: &str) -> Option<String> {
    let mut parts = text.split(".entry ");
    let mut rewritten = String::from(parts.next()?);
    for part in parts {
        let (header, body) = part.split_once('{')?;
        // Else the brace might not be the one that opens this kernel.
        if header.contains([';', '/']) {
            return None;
        }
        rewritten.extend([".entry ", header, "{"]);
        match body.split_once(OWN_PLACE) {
            Some((before, after)) if !before.contains("ld.global") => {
                rewritten.extend([&before.replace(IF_EARLY, ""), PROLOGUE, after])
            }
            _ => rewritten.extend([PROLOGUE, body]),
        }
    }
    Some(rewritten)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn module(version: &str, kernels: &str) -> String {
        format!("// Made by a compiler.\n.version {version}\n.target sm_70\n.address_size 64\n{kernels}")
    }

    #[test]
    fn every_kernel_waits_first_and_no_load_can_move_before_that() {
        let kernels = ".entry a(.param .u64 p) {ld.global.nc.v4.u32 x;}\n.func f() {ret;}\n.entry b()\n.reqntid 32\n{ldu.global.u32 y;}";
        let expected = format!(
            "\n.version 8.4\n.target sm_90\n.address_size 64\n.entry a(.param .u64 p) {{{PROLOGUE}ld.global.v4.u32 x;}}\n\
             .func f() {{ret;}}\n.entry b()\n.reqntid 32\n{{{PROLOGUE}ld.global.u32 y;}}"
        );
        assert_eq!(waiting_ptx(module("8.4", kernels).as_bytes(), 90), Some(expected));
    }

    #[test]
    fn a_kernel_may_prefetch_before_it_waits_but_not_load() {
        let rewritten = |first: &str| {
            let kernel = format!(".entry a() {{{first}\n// if early: prefetch.L2 [p];\n// if early: wait\nret;}}");
            waiting_ptx(module("8.4", &kernel).as_bytes(), 90).unwrap()
        };
        assert!(rewritten("").ends_with(&format!("{{\nprefetch.L2 [p];\n{PROLOGUE}\nret;}}")));
        assert!(rewritten("ld.global.nc.u32 x;").contains(&format!("{{{PROLOGUE}ld.global.u32 x;\n// if")));
    }

    #[test]
    fn what_cannot_be_proved_to_wait_is_left_alone() {
        assert_eq!(waiting_ptx(module("8.4", ".entry a() {ret;}").as_bytes(), 89), None);
        assert_eq!(waiting_ptx(module("7.7", ".entry a() {ret;}").as_bytes(), 90), None);
        assert_eq!(waiting_ptx(module("8.4", ".entry a() // {\n{ret;}").as_bytes(), 90), None);
        assert_eq!(waiting_ptx(module("8.4", ".entry a(); .func f() {ret;}").as_bytes(), 90), None);
    }
}
