//! Which of a kernel's parameters it may write through, read from its PTX.
//!
//! A launch does not say whether a pointer is read or written, yet that decides what is model state and which inputs
//! change in place. Every value is traced back to the parameters that went into it, regardless of control flow, so
//! the answer can err only towards "written".

use ptx::{Function, Instruction, Module, names};

use super::flow::Flow;

/// What compilers put in the names of parameters and of 64-bit registers. Few instructions of a kernel name one.
const PARAMETER: &str = "_param_";
const WIDE_REGISTER: &str = "%rd";
/// Stands for all shared and local memory, through which Triton moves pointers between threads.
const ON_CHIP: &str = "on_chip.";
/// Everything that flows here is written through.
const WRITTEN: &str = "written.";

/// The instructions that write no memory, beside those that `Sources::add` names. Any other may write through all
/// its operands.
#[rustfmt::skip]
const ONLY_READ: &[&str] = &[
    "add", "mul", "mad", "mov", "cvt", "cvta", "selp", "shl", "shr", "and", "or", "xor", "not", "sub", "neg", "abs", "min",
    "max", "div", "rem", "addc", "subc", "madc", "mul24", "mad24", "cnot", "lop3", "shf", "prmt", "bfe", "bfi", "bfind", "brev",
    "bmsk", "clz", "popc", "fns", "szext", "sad", "slct", "set", "dp2a", "dp4a", "copysign", "testp", "rcp", "sqrt", "rsqrt",
    "sin", "cos", "lg2", "ex2", "tanh", "shfl", "vote", "match", "redux", "elect", "activemask", "movmatrix", "wgmma",
    "tcgen05", "isspacep", "mapa", "getctarank", "ldu", "prefetchu", "applypriority", "createpolicy", "fence", "membar",
    "barrier", "nanosleep", "griddepcontrol", "setmaxnreg", "brx",
];

/// Bit `n` is set if parameter `n` may be written through. `None` if the text cannot be read, lacks the kernel, or is
/// written by hand: that reuses registers, so that most parameters would seem written.
pub fn written_parameters(text: &str, kernel: &str) -> Option<u128> {
    let module = Module::parse(text).ok()?;
    let kernel = module.kernel(kernel)?;
    let mut sources = Sources::from_parameters(kernel)?;

    // The other instructions can matter only once a pointer gets out of the parameters and the wide registers.
    let is_wide = |text: &str| text.contains(WIDE_REGISTER) || text.contains(PARAMETER);
    sources.follow(kernel.instructions().filter(|instruction| is_wide(&instruction.operands)));
    if sources.0.marked_names().any(|name| name != WRITTEN && !is_wide(name)) {
        sources.follow(kernel.instructions());
    }
    Some(sources.0.marks_of(WRITTEN))
}

/// For each name, a bit for each parameter that reaches it.
struct Sources<'s>(Flow<&'s str, u128>);

impl<'s> Sources<'s> {
    /// A parameter that is too narrow for a pointer is not followed.
    fn from_parameters(kernel: &'s Function) -> Option<Self> {
        let mut flow = Flow::default();
        for (index, parameter) in kernel.parameters.iter().enumerate() {
            if !parameter.name.contains(PARAMETER) {
                return None;
            }
            let is_narrow = parameter.lengths.is_empty() && parameter.element_type.ends_with("32");
            flow.mark(parameter.name, u128::from(!is_narrow).checked_shl(u32::try_from(index).ok()?)?);
        }
        Some(Self(flow))
    }

    /// Adds the instructions, and spreads each parameter to all that it reaches.
    fn follow<'t: 's>(&mut self, instructions: impl Iterator<Item = &'s Instruction<'t>>) {
        for instruction in instructions {
            self.add(instruction);
        }
        self.0.spread();
    }

    /// Everything named in the text `from` flows into everything named in `to`.
    fn connect(&mut self, from: &'s str, to: &'s str) {
        self.0.connect(names(from), 0, names(to));
    }

    fn add(&mut self, instruction: &'s Instruction) {
        let mnemonic = instruction.mnemonic();
        // Most of a kernel, and no way for a pointer: floating-point arithmetic, predicates and waits.
        if matches!(mnemonic, "fma" | "mma" | "setp" | "prefetch" | "bar" | "bra") {
            return;
        }
        let has = |word| instruction.has(word);
        let is_on_chip = || (has("shared") || has("local")) && !has("global");
        let (first, rest) = instruction.split_operands();
        match mnemonic {
            "ld" if has("param") => self.connect(rest, first),
            "ld" if has("global") || has("const") => {}
            "ld" | "ldmatrix" => self.connect(ON_CHIP, first),
            // An argument of a call, which may do anything with it.
            "st" if has("param") => self.connect(rest, WRITTEN),
            "st" | "red" | "stmatrix" => {
                if !has("global") {
                    self.connect(rest, ON_CHIP);
                }
                if !is_on_chip() {
                    self.connect(first, WRITTEN);
                }
            }
            "atom" if !is_on_chip() => self.connect(instruction.addresses().next().unwrap_or(rest), WRITTEN),
            // The destination comes first, and is shared memory in the copies that only read.
            "cp" => self.connect(first, WRITTEN),
            "atom" => self.connect(rest, first),
            "mbarrier" if is_on_chip() => {}
            _ if ONLY_READ.contains(&mnemonic) => self.connect(rest, first),
            _ => self.connect(&instruction.operands, WRITTEN),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::written_parameters;
    use crate::kernel::code::module_with;

    fn written(body: &str) -> Option<u128> {
        let loads = "ld.param.u64 %rd0, [k_param_0];\nld.param.u64 %rd1, [k_param_1];";
        written_parameters(
            &module_with(".param .u64 k_param_0, .param .u64 k_param_1", &format!("{loads}\n{body}")),
            "k",
        )
    }

    #[test]
    fn a_store_marks_its_address_and_not_the_source_of_its_value() {
        let body =
            "add.s64 %rd2, %rd1, 16;\nld.global.b32 { %r1 }, [ %rd0 + 0 ];\n@%p1 st.global.b32 [ %rd2 + 0 ], { %r1 };";
        assert_eq!(written(body), Some(0b10));
    }

    #[test]
    fn an_index_read_from_memory_does_not_mark_that_memory() {
        assert_eq!(
            written("ld.global.b64 %rd2, [%rd0];\nadd.s64 %rd3, %rd1, %rd2;\nst.global.b8 [%rd3], 0;"),
            Some(0b10)
        );
    }

    #[test]
    fn a_pointer_is_followed_through_shared_memory_and_around_a_loop() {
        let body = "$L: st.global.b32 [%rd4], 0;\nld.shared.b64 %rd4, [%r1];\nst.shared.b64 [%r2], %rd0;\nbra $L;";
        assert_eq!(written(body), Some(0b01));
    }

    #[test]
    fn a_pointer_is_followed_through_narrow_registers() {
        let body = "mov.b64 {%r1, %r2}, %rd1;\nshfl.sync.idx.b32 %r3, %r1, 0, 31, -1;\nmov.b32 %r4, %r2;\n\
                    mov.b64 %rd2, {%r3, %r4};\nst.global.b32 [%rd2], 0; // } st.global.b32 [%rd0], 0;";
        assert_eq!(written(body), Some(0b10));
    }

    #[test]
    fn atomics_write_and_asynchronous_loads_do_not() {
        let body = "cp.async.cg.shared.global [ %r1 + 0 ], [ %rd0 + 0 ], 16;\natom.global.add.f32 %f1, [%rd1], %f2;";
        assert_eq!(written(body), Some(0b10));
    }

    #[test]
    fn an_unknown_instruction_may_write_through_any_pointer_that_it_is_given() {
        for body in [
            "scribble.global.b32 [%rd1], 0;",
            "scribble.b32 %r1, %r2, [%rd1];",
            "mbarrier.init.b64 [%rd1], 1;",
            "st.global.b32\n[%rd1], 0;",
            "st.global.b32\n[%rd1],0;",
            "st.global.b32[%rd1],0;",
            "cvt.u32.u64 %r1, %rd1;\nscribble %r1;",
        ] {
            assert_eq!(written(body), Some(0b10), "{body}");
        }
    }

    #[test]
    fn missing_or_unfinished_text_gives_no_answer() {
        assert_eq!(written_parameters("\x7fELF", "k"), None);
        assert_eq!(written_parameters(".version 8.4 .target sm_70 .entry k(.param .u64 k_param_0) { ret;", "k"), None);
    }
}
