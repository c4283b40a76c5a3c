//! A softmax whose maximum is found on the way, in base 2. A thread has parts of two rows, and a quad has all of them.

use std::f32::consts::LOG2_E;

use super::cores::type_name;
use super::{Attention, real};
use crate::format::DType;
use crate::loops::emit::code::{Class, Code, Register};

pub struct Softmax {
    dtype: DType,
    /// What takes a product to base 2.
    scale: f32,
    /// For each row so far: its greatest score, and the thread's part of the sum of its weights.
    most: Vec<Register>,
    totals: Vec<Register>,
    /// The weighted sums of the values.
    pub results: [Vec<Register>; 1],
}

fn row_of(sum: usize) -> usize {
    sum / 2 % 2
}

fn compute(code: &mut Code, opcode: &str, operands: impl std::fmt::Display) -> Register {
    code.define(Class::Bits32, opcode, operands)
}

fn over_quad(code: &mut Code, opcode: &str, own: Register) -> Register {
    [1, 2].into_iter().fold(own, |so_far, distance| {
        let other = compute(code, "shfl.sync.bfly.b32", format_args!("{so_far}, {distance}, 31, 0xffffffff"));
        compute(code, opcode, format_args!("{so_far}, {other}"))
    })
}

/// Two chains, so that an instruction need not wait for the one before.
fn over_row(code: &mut Code, opcode: &str, values: &[Register], row: usize) -> Register {
    let [even, odd] = [0, 1].map(|column| {
        let own = values.iter().copied().skip(2 * row + column).step_by(4);
        own.reduce(|one, other| compute(code, opcode, format_args!("{one}, {other}"))).expect("a row has scores")
    });
    compute(code, opcode, format_args!("{even}, {odd}"))
}

impl Softmax {
    pub fn new(code: &mut Code, attention: &Attention, results: i64) -> Self {
        Self {
            dtype: attention.dtype,
            scale: f32::from_bits(attention.scale_bits) * LOG2_E,
            most: code.variables(2, f32::NEG_INFINITY),
            totals: code.variables(2, 0.0),
            results: [code.variables(results, 0.0)],
        }
    }

    /// Scales the products too. As in PyTorch's kernels, the lowest `bfloat16` overflows to minus infinity here.
    pub fn add_biases(&self, code: &mut Code, scores: &[Register], biases: &[Register]) {
        for (score, bias) in scores.iter().zip(biases) {
            let bias = code.compute(Class::Bits32, "mul.rn.f32", format_args!("{bias}, {}", real(LOG2_E)));
            code.line(format_args!("fma.rn.f32 {score}, {score}, {}, {bias}", real(self.scale)));
        }
    }

    /// Takes in a turn's scores, and returns their weights in pairs.
    pub fn weights(&self, code: &mut Code, scores: &[Register], are_scaled: Register) -> Vec<Register> {
        let factor = compute(code, "selp.f32", format_args!("{}, {}, {are_scaled}", real(1.0), real(self.scale)));
        let mut shifts = Vec::new();
        let mut decays = Vec::new();
        for (row, old) in self.most.iter().enumerate() {
            let own = over_row(code, "max.f32", scores, row);
            let greatest = over_quad(code, "max.f32", own);
            let scaled = compute(code, "mul.rn.f32", format_args!("{greatest}, {factor}"));
            let new = compute(code, "max.f32", format_args!("{old}, {scaled}"));
            let is_empty =
                code.define(Class::Predicate, "setp.eq.f32", format_args!("{new}, {}", real(f32::NEG_INFINITY)));
            let negated = compute(code, "neg.f32", new);
            let shift = compute(code, "selp.f32", format_args!("{}, {negated}, {is_empty}", real(0.0)));
            let fall = compute(code, "add.rn.f32", format_args!("{old}, {shift}"));
            decays.push(compute(code, "ex2.approx.ftz.f32", fall));
            shifts.push(shift);
            code.line(format_args!("mov.b32 {old}, {new}"));
        }
        let weights = Vec::from_iter(scores.iter().enumerate().map(|(place, score)| {
            let exponent = compute(code, "fma.rn.f32", format_args!("{score}, {factor}, {}", shifts[row_of(place)]));
            compute(code, "ex2.approx.ftz.f32", exponent)
        }));
        for (row, total) in self.totals.iter().enumerate() {
            let added = over_row(code, "add.rn.f32", &weights, row);
            code.line(format_args!("fma.rn.f32 {total}, {total}, {}, {added}", decays[row]));
        }
        for (place, result) in self.results[0].iter().enumerate() {
            code.line(format_args!("mul.rn.f32 {result}, {result}, {}", decays[row_of(place)]));
        }
        let pack = format!("cvt.rn.{}x2.f32", type_name(self.dtype));
        weights.chunks(2).map(|pair| compute(code, &pack, format_args!("{}, {}", pair[1], pair[0]))).collect()
    }

    /// A query that sees no key gives zero.
    pub fn finish(self, code: &mut Code) -> Vec<Register> {
        let inverses = Vec::from_iter(self.totals.iter().map(|&own| {
            let total = over_quad(code, "add.rn.f32", own);
            let is_empty = code.define(Class::Predicate, "setp.eq.f32", format_args!("{total}, {}", real(0.0)));
            let inverse = compute(code, "div.full.f32", format_args!("{}, {total}", real(1.0)));
            compute(code, "selp.f32", format_args!("{}, {inverse}, {is_empty}", real(0.0)))
        }));
        let results = self.results[0].iter().enumerate();
        results
            .map(|(place, sum)| compute(code, "mul.rn.f32", format_args!("{sum}, {}", inverses[row_of(place)])))
            .collect()
    }
}
