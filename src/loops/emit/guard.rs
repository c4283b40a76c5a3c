//! An emitted kernel's guard. `kernel/builtin/guard.cuh` describes its fields.
//!
//! A thread that finds a bad index leaves out the accesses that use it, goes on, and notes the failure at its end.

use super::code::{Class, Code, Register};
use crate::loops::Kernel;

pub struct Guard {
    has_fields: bool,
    /// Whether no earlier kernel has stopped, and the state is not spoiled.
    pub data_is_sound: Option<Register>,
    /// The number of a check that has failed, or 0.
    failed_check: Option<Register>,
}

fn field(code: &mut Code, name: &str) -> Register {
    code.compute(Class::Bits64, "ld.param.u64", format_args!("[guard_{name}]"))
}

impl Guard {
    pub fn begin(code: &mut Code, kernel: &Kernel, has_fields: bool) -> Self {
        let has_checks = kernel.assertions().next().is_some();
        let follows_data = kernel.accesses().any(|(_, access)| kernel.follows_data(access));
        let data_is_sound = (has_fields && (has_checks || follows_data)).then(|| {
            let addresses = ["is_spoiled", "failure"].map(|name| field(code, name));
            let may_follow_failure = code.resized(addresses[0], Class::Predicate, false);
            let [spoiled, failed] = addresses.map(|address| {
                let word = code.define(Class::Bits64, "mov.b64", 0);
                code.line(format_args!("@{may_follow_failure} ld.relaxed.cta.global.u64 {word}, [{address}]"));
                word
            });
            let either = code.define(Class::Bits64, "or.b64", format_args!("{spoiled}, {failed}"));
            code.define(Class::Predicate, "setp.eq.b64", format_args!("{either}, 0"))
        });
        Self { has_fields, data_is_sound, failed_check: has_checks.then(|| code.define(Class::Bits32, "mov.b32", 0)) }
    }

    /// `number` counts from 1. Of several that fail, the first is kept.
    pub fn check(&self, code: &mut Code, number: usize, holds: Register, applies: Option<Register>) {
        let failed_check = self.failed_check.expect("the kernel has checks");
        let fails = code.compute(Class::Predicate, "not.pred", holds);
        let applies = code.both(applies, self.data_is_sound);
        let fails = code.both(Some(fails), applies).unwrap_or(fails);
        let is_first = code.define(Class::Predicate, "setp.eq.and.b32", format_args!("{failed_check}, 0, {fails}"));
        code.line(format_args!("@{is_first} mov.b32 {failed_check}, {number}"));
    }

    pub fn end(&self, code: &mut Code) {
        let Some(failed_check) = self.failed_check else { return code.line("ret") };
        let has_passed = code.define(Class::Predicate, "setp.eq.b32", format_args!("{failed_check}, 0"));
        code.line(format_args!("@{has_passed} ret"));
        if !self.has_fields {
            return code.line("trap");
        }
        let [failure, report, kernel] = ["failure", "report", "kernel"].map(|name| field(code, name));
        let is_unwatched = code.define(Class::Predicate, "setp.eq.b64", format_args!("{failure}, 0"));
        code.line(format_args!("@{is_unwatched} trap"));
        let kernel = code.resized(kernel, Class::Bits32, false);
        let note = code.define(Class::Bits64, "mov.b64", format_args!("{{{failed_check}, {kernel}}}"));
        let earlier = code.define(Class::Bits64, "atom.global.cas.b64", format_args!("[{failure}], 0, {note}"));
        let is_first = code.define(Class::Predicate, "setp.eq.b64", format_args!("{earlier}, 0"));
        code.line(format_args!("@{is_first} st.relaxed.sys.global.u64 [{report}], {note}"));
        code.line("ret");
    }
}
