//! For an instruction of a later GPU, plainer ones that do the same.
//!
//! A `#` in a substitute stands for a prefix that makes its names unique.

use itertools::Itertools;
use ptx::{Instruction, Literal, Operand};

/// `None` if there is no substitute. The instruction's predicate is left to the caller.
pub fn substitute(instruction: &Instruction) -> Option<String> {
    let it = Lacking { instruction, operands: instruction.parse_operands().ok()? };
    let has = |word| instruction.has(word);
    match instruction.mnemonic() {
        // No kernel of a model is launched early, unless devbound has added the wait.
        "griddepcontrol" => Some(String::new()),
        "createpolicy" => Some(format!("mov.b64 {}, 0;", it.text(0)?)),
        "ld" | "st" if has("L2::cache_hint") && !it.is_32_bytes() => it.without_cache_policy(),
        "ld" | "st" if it.is_32_bytes() => it.in_two_accesses(),
        "cp" if has("async") && !has("bulk") && !has("mbarrier") => it.waiting_copy(),
        "stmatrix" if has("m8n8") && has("shared") => it.stored_matrices(),
        "mma" if has("m16n8k16") && has("f16") && !has("sp") && !has("e4m3") && !has("e5m2") => it.shallower_products(),
        "redux" if !has("abs") => it.shuffled_reduction(),
        "atom" | "red" if has("add") => it.atomic_sums(),
        "cvt" => it.conversion(),
        "add" | "sub" | "mul" | "fma" | "min" | "max" | "neg" | "abs" | "setp" => it.arithmetic(),
        _ => None,
    }
}

fn text_of(operand: &Operand) -> String {
    match operand {
        Operand::Name(name) => name.to_string(),
        Operand::Not(name) => format!("!{name}"),
        Operand::Literal(Literal::Integer(bits)) => (*bits as i64).to_string(),
        Operand::Literal(Literal::Single(value)) => format!("0f{:08x}", value.to_bits()),
        Operand::Literal(Literal::Double(value)) => format!("0d{:016x}", value.to_bits()),
        Operand::Offset(base, offset) => format!("{}+{offset}", text_of(base)),
        Operand::List(members) => list(members),
    }
}

fn list(members: &[Operand]) -> String {
    format!("{{{}}}", members.iter().map(text_of).join(", "))
}

fn bits_of(dtype: &str) -> Option<u32> {
    let (element, count) = dtype.strip_suffix("x2").map_or((dtype, 1), |element| (element, 2));
    Some(count * element.trim_start_matches(char::is_alphabetic).parse::<u32>().ok().filter(|&bits| bits <= 64)?)
}

struct Lacking<'i> {
    instruction: &'i Instruction<'i>,
    operands: Vec<Operand<'i>>,
}

impl Lacking<'_> {
    fn text(&self, place: usize) -> Option<String> {
        self.operands.get(place).map(text_of)
    }

    fn texts<const N: usize>(&self) -> Option<[String; N]> {
        self.operands.iter().map(text_of).collect_array()
    }

    /// The base of an address, and its offset.
    fn address(&self, place: usize) -> Option<(String, i64)> {
        Some(match self.operands.get(place)? {
            Operand::Offset(base, offset) => (text_of(base), i32::try_from(*offset).ok()?.into()),
            base => (text_of(base), 0),
        })
    }

    /// The opcode without those modifiers.
    fn without(&self, words: &[&str]) -> String {
        self.instruction.opcode.split('.').filter(|word| !words.contains(word)).join(".")
    }

    /// The last part of the opcode.
    fn dtype(&self) -> &str {
        self.instruction.opcode.rsplit('.').next().unwrap_or_default()
    }

    fn is_32_bytes(&self) -> bool {
        self.instruction.has("v8") || self.instruction.has("v4") && bits_of(self.dtype()) == Some(64)
    }

    fn without_cache_policy(&self) -> Option<String> {
        let (kept, _policy) = self.instruction.operands.rsplit_once(',')?;
        Some(format!("{} {kept};", self.without(&["L2::cache_hint"])))
    }

    fn in_two_accesses(&self) -> Option<String> {
        let is_load = self.instruction.mnemonic() == "ld";
        let (base, offset) = self.address(usize::from(is_load))?;
        let values = self.operands.get(usize::from(!is_load))?.members();
        let count = Some(values.len() / 2).filter(|&count| count > 0)?;
        let mut modifiers = self.instruction.opcode.split('.').filter(|word| !word.starts_with("L2::"));
        let opcode = modifiers.join(".").replace(&format!(".v{}", values.len()), &format!(".v{count}"));
        // A load may overwrite its own address.
        let mut code = format!(".reg .b64 #at; mov.b64 #at, {base};");
        for (half, offset) in values.chunks(count).map(list).zip([offset, offset + 16]) {
            let address = format!("[#at+{offset}]");
            code +=
                &if is_load { format!("{opcode} {half}, {address};") } else { format!("{opcode} {address}, {half};") };
        }
        Some(code)
    }

    /// The copy ends at once, so there is nothing to commit or wait for. Zeros follow the bytes that the source has.
    fn waiting_copy(&self) -> Option<String> {
        if !self.instruction.has("global") {
            return Some(String::new());
        }
        let ((to, to_offset), (from, from_offset), bytes) = (self.address(0)?, self.address(1)?, self.text(2)?);
        let has_size = self.operands.len() > 3 + usize::from(self.instruction.has("L2::cache_hint"));
        let present = if has_size { self.text(3)? } else { bytes.clone() };
        let (vector, words) = match &*bytes {
            "4" => ("b32", "#w0"),
            "8" => ("v2.b32", "{#w0, #w1}"),
            _ => ("v4.b32", "{#w0, #w1, #w2, #w3}"),
        };
        Some(format!(
            ".reg .b32 #w0, #w1, #w2, #w3, #to, #left; .reg .b64 #from; .reg .pred #whole, #ends;
            mov.b32 #w0, 0; mov.b32 #w1, 0; mov.b32 #w2, 0; mov.b32 #w3, 0;
            cvt.u32.u32 #to, {to}; mov.b64 #from, {from}; mov.b32 #left, {present};
            setp.ge.u32 #whole, #left, {bytes};
            @#whole ld.global.{vector} {words}, [#from+{from_offset}];
            st.shared.{vector} [#to+{to_offset}], {words};
            @#whole bra #end;
            #byte:
            setp.eq.u32 #ends, #left, 0;
            @#ends bra #end;
            ld.global.u8 #w0, [#from+{from_offset}]; st.shared.u8 [#to+{to_offset}], #w0;
            add.s64 #from, #from, 1; add.s32 #to, #to, 1; sub.s32 #left, #left, 1;
            bra #byte;
            #end:"
        ))
    }

    /// Lane `8m + r` has the address of row `r` of matrix `m`. Each lane fetches those of the elements that it holds.
    fn stored_matrices(&self) -> Option<String> {
        let (base, offset) = self.address(0)?;
        let is_transposed = self.instruction.has("trans");
        let mut code = format!(
            ".reg .b32 #own, #lane, #quad, #member, #row, #column, #at; .reg .b16 #half0, #half1;
            cvt.u32.u32 #own, {base}; mov.u32 #lane, %laneid; shr.u32 #quad, #lane, 2; and.b32 #member, #lane, 3;"
        );
        code += if is_transposed {
            "shl.b32 #row, #member, 1; shl.b32 #column, #quad, 1;"
        } else {
            "mov.b32 #row, #quad; shl.b32 #column, #member, 2;"
        };
        let store = |later_rows: usize, dtype: &str, value: &str| {
            format!(
                "add.s32 #at, #row, {later_rows}; shfl.sync.idx.b32 #at, #own, #at, 31, -1;
                add.s32 #at, #at, #column; st.shared.{dtype} [#at+{offset}], {value};"
            )
        };
        for (matrix, value) in self.operands.get(1)?.members().iter().map(text_of).enumerate() {
            if is_transposed {
                code += &format!("mov.b32 {{#half0, #half1}}, {value};");
                code += &store(8 * matrix, "b16", "#half0");
                code += &store(8 * matrix + 1, "b16", "#half1");
            } else {
                code += &store(8 * matrix, "b32", &value);
            }
        }
        Some(code + "bar.warp.sync -1;")
    }

    /// One product for each half of the inner dimension.
    fn shallower_products(&self) -> Option<String> {
        let [result, left, right, addend] = self.operands.iter().map(Operand::members).collect_array()?;
        let (left, right) = (left.split_at_checked(2)?, right.split_at_checked(1)?);
        let opcode = self.instruction.opcode.replace("m16n8k16", "m16n8k8");
        let sums = (0..result.len()).map(|place| format!("#sum{place}")).join(", ");
        Some(format!(
            ".reg .b32 {sums};
            {opcode} {{{sums}}}, {}, {}, {};
            {opcode} {}, {}, {}, {{{sums}}};",
            list(left.0),
            list(right.0),
            list(addend),
            list(result),
            list(left.1),
            list(right.1)
        ))
    }

    /// A whole warp takes five steps, and a part of one takes a step for each lane.
    fn shuffled_reduction(&self) -> Option<String> {
        let [result, value, members] = self.texts()?;
        let combine = self.without(&["redux", "sync"]);
        let step = |gap| format!("shfl.sync.bfly.b32 #other, #own, {gap}, 31, -1; {combine} #own, #own, #other;");
        Some(format!(
            ".reg .b32 #own, #other, #given, #left, #lane, #bit; .reg .pred #is_part, #is_first, #ends;
            mov.b32 #given, {value}; mov.b32 #own, #given; mov.b32 #left, {members};
            setp.ne.b32 #is_part, #left, -1;
            @#is_part bra #next;
            {}
            bra #end;
            #next:
            setp.eq.b32 #is_first, #left, {members}; bfind.u32 #lane, #left;
            shfl.sync.idx.b32 #other, #given, #lane, 31, {members};
            {combine} #own, #own, #other; selp.b32 #own, #other, #own, #is_first;
            shl.b32 #bit, 1, #lane; xor.b32 #left, #left, #bit; setp.eq.b32 #ends, #left, 0;
            @!#ends bra #next;
            #end:
            mov.b32 {result}, #own;",
            [16, 8, 4, 2, 1].map(step).concat()
        ))
    }

    /// A vector is atomic only element by element. A `bfloat16` takes a loop of comparing and swapping.
    fn atomic_sums(&self) -> Option<String> {
        let has_result = self.instruction.mnemonic() == "atom";
        let (base, offset) = self.address(usize::from(has_result))?;
        let values = self.operands.get(1 + usize::from(has_result))?.members();
        let result = |place: usize| {
            if has_result { self.operands[0].members().get(place).map(text_of) } else { Some("#unused".into()) }
        };
        let (dtype, bits) = (self.dtype(), bits_of(self.dtype())?);
        let scalar = self.without(&["atom", "red", "v2", "v4", "v8", "L2::cache_hint"]);
        let mut code = format!(".reg .b{bits} #unused, #old, #new, #seen; .reg .pred #differs;");
        for (place, value) in values.iter().map(text_of).enumerate() {
            let (result, address) =
                (result(place)?, format!("[{base}+{}]", offset + place as i64 * i64::from(bits / 8)));
            if !dtype.starts_with("bf16") {
                code += &format!("atom.{scalar} {result}, {address}, {value};");
                continue;
            }
            let swap = scalar.replace(".noftz", "").replace("add", "cas").replace(dtype, &format!("b{bits}"));
            code += &format!(
                "mov.b{bits} #seen, 0;
                #again{place}:
                mov.b{bits} #old, #seen; add.rn.{dtype} #new, #old, {value};
                atom.{swap} #seen, {address}, #old, #new;
                setp.ne.b{bits} #differs, #seen, #old;
                @#differs bra #again{place};
                mov.b{bits} {result}, #seen;"
            );
        }
        Some(code)
    }

    fn arithmetic(&self) -> Option<String> {
        let (opcode, dtype) = (&self.instruction.opcode, self.dtype());
        if let Some(scalar) = opcode.strip_suffix("x2") {
            return self.for_each_half(scalar);
        }
        if matches!(dtype, "bf16" | "f16") {
            return self.in_float32();
        }
        if let Some([result, first, second, third]) = self.texts().filter(|_| !self.instruction.has("abs")) {
            return Some(format!(
                ".reg .b32 #two; {opcode} #two, {first}, {second}; {opcode} {result}, #two, {third};"
            ));
        }
        let [result, first, second] = self.texts().filter(|_| self.instruction.has("NaN"))?;
        Some(format!(
            ".reg .pred #nan; setp.nan.f32 #nan, {first}, {second}; {} {result}, {first}, {second};
            @#nan mov.b32 {result}, 0x7fffffff;",
            self.without(&["NaN"])
        ))
    }

    fn for_each_half(&self, scalar: &str) -> Option<String> {
        let bits = bits_of(self.dtype())?;
        let mut code = format!(".reg .b{bits} #whole; .reg .b{} #low, #high;", bits / 2);
        for place in 1..self.operands.len() {
            code += &format!(".reg .b{} #low{place}, #high{place};", bits / 2);
            code += &format!("mov.b{bits} #whole, {};", self.text(place)?);
            code += &format!("mov.b{bits} {{#low{place}, #high{place}}}, #whole;");
        }
        let sources = |half| (1..self.operands.len()).map(|place| format!("#{half}{place}")).join(", ");
        let both = |low: &str, high: &str| {
            format!("{code} {scalar} {low}, {}; {scalar} {high}, {};", sources("low"), sources("high"))
        };
        Some(match self.operands.first()?.members() {
            // A comparison gives a predicate for each half.
            [low, high] if self.operands.len() == 3 => both(&text_of(low), &text_of(high)),
            [whole] => both("#low", "#high") + &format!("mov.b{bits} {}, {{#low, #high}};", text_of(whole)),
            _ => return None,
        })
    }

    /// A `float32` has enough digits that a sum or a product is the same after the second rounding.
    fn in_float32(&self) -> Option<String> {
        let (dtype, opcode) = (self.dtype(), self.without(&[self.dtype()]));
        let is_comparison = self.instruction.mnemonic() == "setp";
        if is_comparison && (self.operands.len() != 3 || self.operands[0].members().len() > 1) {
            return None;
        }
        let mut code = String::from(".reg .b32 #result;");
        for place in 1..self.operands.len() {
            code += &format!(".reg .b32 #wide{place}; cvt.f32.{dtype} #wide{place}, {};", self.text(place)?);
        }
        let (result, sources) =
            (self.text(0)?, (1..self.operands.len()).map(|place| format!("#wide{place}")).join(", "));
        Some(if is_comparison {
            format!("{code} {opcode}.f32 {result}, {sources};")
        } else {
            format!("{code} {opcode}.f32 #result, {sources}; cvt.rn.{dtype}.f32 {result}, #result;")
        })
    }

    fn conversion(&self) -> Option<String> {
        let (rest, from) = self.instruction.opcode.rsplit_once('.')?;
        let (modifiers, to) = rest.rsplit_once('.')?;
        let (result, source) = (self.text(0)?, self.text(1)?);
        Some(match (modifiers, to, from) {
            ("cvt", "f32", "bf16") => {
                format!(".reg .b16 #zero; mov.b16 #zero, 0; mov.b32 {result}, {{#zero, {source}}};")
            }
            ("cvt.rn", "bf16", "f32") => format!(
                ".reg .b32 #bits, #odd; .reg .b16 #lost, #kept; .reg .pred #nan;
                mov.b32 #bits, {source}; setp.nan.f32 #nan, #bits, #bits;
                bfe.u32 #odd, #bits, 16, 1; add.s32 #bits, #bits, #odd; add.s32 #bits, #bits, 0x7fff;
                mov.b32 {{#lost, #kept}}, #bits; selp.b16 {result}, 0x7fff, #kept, #nan;"
            ),
            (_, "bf16x2" | "f16x2", "f32") => format!(
                ".reg .b16 #low, #high; {modifiers}.{half}.f32 #high, {source}; {modifiers}.{half}.f32 #low, {};
                mov.b32 {result}, {{#low, #high}};",
                self.text(2)?,
                half = to.trim_end_matches("x2")
            ),
            // Through float32, as PyTorch's own casts go.
            ("cvt" | "cvt.rn", "bf16", _) if from != "f32" && from != "bf16" => {
                let rounding = if from == "f16" { "" } else { ".rn" };
                format!(".reg .b32 #wide; cvt{rounding}.f32.{from} #wide, {source}; cvt.rn.bf16.f32 {result}, #wide;")
            }
            (_, _, "bf16") if to != "f32" && to != "bf16" => {
                let modifiers = if (modifiers, to) == ("cvt", "f16") { "cvt.rn" } else { modifiers };
                format!(".reg .b32 #wide; cvt.f32.bf16 #wide, {source}; {modifiers}.{to}.f32 {result}, #wide;")
            }
            ("cvt.rn", "f16x2", "e4m3x2" | "e5m2x2") => widened_float8(&result, &source, from == "e4m3x2"),
            ("cvt.rn.satfinite", "e4m3x2" | "e5m2x2", "f16x2") => format!(
                ".reg .b16 #low, #high; .reg .b32 #first, #second;
                mov.b32 {{#low, #high}}, {source}; cvt.f32.f16 #first, #high; cvt.f32.f16 #second, #low;
                {rest}.f32 {result}, #first, #second;"
            ),
            ("cvt.rn.satfinite", "e4m3x2" | "e5m2x2", "f32") => format!(
                ".reg .b32 #high, #low; {{ {} }} {{ {} }} mad.lo.u32 #low, #high, 256, #low; cvt.u16.u32 {result}, #low;",
                narrowed_to_float8("#high", &source, to == "e4m3x2"),
                narrowed_to_float8("#low", &self.text(2)?, to == "e4m3x2")
            ),
            _ => return None,
        })
    }
}

/// Both types are a `float16` cut short. e4m3 has one bit less of exponent, and its largest code is NaN.
fn widened_float8(result: &str, pair: &str, is_e4m3: bool) -> String {
    let spread = format!(".reg .b32 #bits; cvt.u32.u16 #bits, {pair}; prmt.b32 #bits, #bits, 0, 0x1404;");
    if !is_e4m3 {
        return format!("{spread} mov.b32 {result}, #bits;");
    }
    format!(
        "{spread} .reg .b32 #size, #nan, #scale;
        and.b32 #size, #bits, 0x7f007f00; shr.u32 #size, #size, 1;
        add.s32 #nan, #size, 0x00800080; and.b32 #nan, #nan, 0x40004000;
        and.b32 #bits, #bits, 0x80008000; or.b32 #bits, #bits, #size; or.b32 #bits, #bits, #nan;
        mov.b32 #scale, 0x5c005c00; mul.rn.f16x2 {result}, #bits, #scale;"
    )
}

/// Counts the steps of the value's own exponent, or of the least one. What is too large becomes the largest.
fn narrowed_to_float8(result: &str, value: &str, is_e4m3: bool) -> String {
    let (digits, bias, largest) = if is_e4m3 { (3, 7, 448f32) } else { (2, 15, 57344f32) };
    let (largest, least_exponent) = (largest.to_bits(), 128 - bias);
    format!(
        ".reg .b32 #bits, #size, #exponent, #scale, #steps; .reg .pred #nan;
        mov.b32 #bits, {value}; setp.nan.f32 #nan, #bits, #bits;
        and.b32 #size, #bits, 0x7fffffff; min.u32 #size, #size, {largest};
        shr.u32 #exponent, #size, 23; max.u32 #exponent, #exponent, {least_exponent};
        sub.s32 #scale, {}, #exponent; shl.b32 #scale, #scale, 23;
        mul.rn.f32 #size, #size, #scale; cvt.rni.s32.f32 #steps, #size;
        sub.s32 #exponent, #exponent, {least_exponent}; shl.b32 #exponent, #exponent, {digits};
        add.s32 #steps, #steps, #exponent;
        shr.u32 #bits, #bits, 24; and.b32 #bits, #bits, 0x80; or.b32 #steps, #steps, #bits;
        selp.b32 {result}, 0x7f, #steps, #nan;",
        2 * 127 + digits
    )
}
