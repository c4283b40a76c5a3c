//! Which of a kernel's parameters it may write through, read from its PTX.
//!
//! A launch does not say whether a pointer is read or written, yet that decides what is model state and which inputs
//! change in place. Every value is traced back to the parameters that went into it, regardless of control flow, so
//! the answer can err only towards "written".

use memchr::{memchr, memchr2, memchr3_iter, memmem};

use super::lines;
use super::ptx::flow::Flow;

/// What the names of parameters and of 64-bit registers have in them. Few lines of a kernel name one.
const WIDE_MARKS: [&str; 2] = ["%rd", "_param_"];

/// The instructions that write no memory, beside those that `Sources::add` names. Any other may write through all
/// its operands.
const ONLY_READ: &[u8] = b"add mul mad mov cvt cvta selp shl shr and or xor not sub neg abs min max div rem addc subc madc \
    mul24 mad24 cnot lop3 shf prmt bfe bfi bfind brev bmsk clz popc fns szext sad slct set dp2a dp4a copysign testp rcp sqrt \
    rsqrt sin cos lg2 ex2 tanh shfl vote match redux elect activemask movmatrix wgmma tcgen05 isspacep mapa getctarank ldu \
    prefetchu applypriority createpolicy fence membar barrier nanosleep griddepcontrol setmaxnreg brx";

/// Bit `n` is set if parameter `n` may be written through. `None` if the image does not hold the kernel's PTX as
/// text, or if that text is beyond this reader. Triton's cubins hold it, with NULs for line ends.
pub fn written_parameters(image: &[u8], kernel: &str) -> Option<u128> {
    let opening = format!(".entry {kernel}(");
    let text = &image[memmem::find(image, opening.as_bytes())? + opening.len()..];
    let (header, rest) = text.split_at(memchr(b'{', text)?);
    let (body, mut sources) = (block(rest)?, Sources::from_parameters(header, kernel)?);

    // The other lines can matter only once a pointer gets out of those registers.
    sources.follow(lines::marked(body, &WIDE_MARKS).map(|line| &body[line]));
    if sources.has_left_wide_names() {
        sources.follow(body.split(|byte| matches!(byte, b'\n' | 0)));
    }
    Some(sources.0.marks_of(WRITTEN))
}

fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let is_word = |byte: &u8| matches!(byte, b'0'..=b':' | b'A'..=b'Z' | b'a'..=b'z' | b'_' | b'%' | b'$' | b'.');
    text.split(move |byte| !is_word(byte)).filter(|word| !word.is_empty())
}

/// The block that `text` opens. `None` if it never closes.
fn block(text: &[u8]) -> Option<&[u8]> {
    let (mut depth, mut comment_end) = (0usize, 0);
    for at in memchr3_iter(b'{', b'}', b'/', text) {
        match text[at..] {
            _ if at < comment_end => {}
            [b'/', b'/', ..] => comment_end = at + memchr2(b'\n', 0, &text[at..])?,
            [b'{', ..] => depth += 1,
            [b'}', ..] if depth == 1 => return Some(&text[..at]),
            [b'}', ..] => depth = depth.checked_sub(1)?,
            _ => {}
        }
    }
    None
}

/// Stands for all shared and local memory, through which Triton moves pointers between threads.
const ON_CHIP: &[u8] = b".on_chip";
/// Everything that flows here is written through.
const WRITTEN: &[u8] = b".written";

/// For each name, a bit for each parameter that reaches it.
struct Sources<'a>(Flow<&'a [u8], u128>);

impl<'a> Sources<'a> {
    /// A parameter that is too narrow for a pointer is not followed.
    fn from_parameters(header: &'a [u8], kernel: &str) -> Option<Self> {
        let (mut flow, prefix) = (Flow::default(), format!("{kernel}_param_"));
        for (index, declaration) in
            header.split_inclusive(|&byte| byte == b')').next()?.split(|&byte| byte == b',').enumerate()
        {
            let name = words(declaration).find(|word| word.starts_with(prefix.as_bytes()))?;
            let is_narrow = !declaration.contains(&b'[')
                && words(declaration).any(|word| matches!(word, b".u32" | b".s32" | b".b32" | b".f32"));
            flow.mark(name, u128::from(!is_narrow).checked_shl(u32::try_from(index).ok()?)?);
        }
        Some(Self(flow))
    }

    /// Adds the lines' statements, and spreads each parameter to all that it reaches.
    fn follow(&mut self, lines: impl IntoIterator<Item = &'a [u8]>) {
        for line in lines {
            let comment = memchr::memchr_iter(b'/', line).find(|&at| line.get(at + 1) == Some(&b'/'));
            line[..comment.unwrap_or(line.len())].split(|&byte| byte == b';').for_each(|statement| self.add(statement));
        }
        self.0.spread();
    }

    fn has_left_wide_names(&self) -> bool {
        let is_wide =
            |name: &[u8]| WIDE_MARKS.iter().any(|mark| name.windows(mark.len()).any(|part| part == mark.as_bytes()));
        self.0.marked_names().any(|name| name != WRITTEN && !is_wide(name))
    }

    /// Everything named in the text `from` flows into everything named in `to`.
    fn connect(&mut self, from: &'a [u8], to: &'a [u8]) {
        let names = |text| words(text).filter(|word| !word[0].is_ascii_digit());
        let between = self.0.nameless_node(0);
        for source in names(from) {
            let source = self.0.node(source);
            self.0.add_edge(source, between);
        }
        for target in names(to) {
            let target = self.0.node(target);
            self.0.add_edge(between, target);
        }
    }

    fn add(&mut self, statement: &'a [u8]) {
        let Some((opcode, operands)) = split_opcode(statement) else { return };
        let mnemonic = opcode.split(|&byte| byte == b'.').next().unwrap_or_default();
        // Most of a kernel, and no way for a pointer: floating-point arithmetic, predicates and waits.
        if matches!(mnemonic, b"fma" | b"mma" | b"setp" | b"prefetch" | b"bar" | b"bra") {
            return;
        }
        let has = |part: &str| opcode.split(|&byte| byte == b'.').any(|piece| piece.starts_with(part.as_bytes()));
        let (first, rest) = split_first_operand(operands);
        let is_on_chip = || (has("shared") || has("local")) && !has("global");
        match mnemonic {
            b"ld" if has("param") => self.connect(rest, first),
            b"ld" if has("global") || has("const") => {}
            b"ld" | b"ldmatrix" => self.connect(ON_CHIP, first),
            // An argument of a call, which may do anything with it.
            b"st" if has("param") => self.connect(rest, WRITTEN),
            b"st" | b"red" | b"stmatrix" => {
                if !has("global") {
                    self.connect(rest, ON_CHIP);
                }
                if !is_on_chip() {
                    self.connect(first, WRITTEN);
                }
            }
            b"atom" if !is_on_chip() => self.connect(split_first_operand(rest).0, WRITTEN),
            // The destination comes first, and is shared memory in the copies that only read.
            b"cp" => self.connect(first, WRITTEN),
            b"atom" => self.connect(rest, first),
            b"mbarrier" if is_on_chip() => {}
            _ if words(ONLY_READ).any(|known| known == mnemonic) => self.connect(rest, first),
            _ => self.connect(statement, WRITTEN),
        }
    }
}

/// Skips braces, labels and the guard. `None` for a directive or an empty statement.
fn split_opcode(mut statement: &[u8]) -> Option<(&[u8], &[u8])> {
    let ends_word = |byte: &u8| byte.is_ascii_whitespace() || *byte == b'[';
    loop {
        statement =
            &statement[statement.iter().position(|byte| !matches!(byte, b' ' | b'\t' | b'\r' | b'{' | b'}'))?..];
        let (word, rest) = statement.split_at(statement.iter().position(ends_word).unwrap_or(statement.len()));
        match word {
            [b'.', ..] => return None,
            [b'@', ..] | [.., b':'] => statement = rest,
            _ => return Some((word, rest)),
        }
    }
}

fn split_first_operand(operands: &[u8]) -> (&[u8], &[u8]) {
    let mut depth = 0isize;
    let comma = operands.iter().position(|byte| {
        depth += isize::from(matches!(byte, b'{' | b'[')) - isize::from(matches!(byte, b'}' | b']'));
        *byte == b',' && depth == 0
    });
    comma.map_or((operands, &[]), |comma| (&operands[..comma], &operands[comma + 1..]))
}

#[cfg(test)]
mod tests {
    use super::written_parameters;

    fn written(body: &str) -> Option<u128> {
        let loads = "ld.param.u64 %rd0, [k_param_0];\nld.param.u64 %rd1, [k_param_1];";
        let ptx =
            format!(".visible .entry k(\n.param .u64 k_param_0,\n.param .u64 k_param_1\n)\n{{\n{loads}\n{body}\n}}");
        written_parameters(ptx.as_bytes(), "k")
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
        assert_eq!(written_parameters(b"\x7fELF", "k"), None);
        assert_eq!(written_parameters(b".entry k(.param .u64 k_param_0) { ret;", "k"), None);
    }
}
