//! An emitted kernel's guard. `kernel/builtin/guard.cuh` describes its fields.
//!
//! A thread that finds a bad index leaves out the accesses that use it, goes on, and notes the failure at its end.

use super::code::{Class, Code, Register};

pub struct Guard {
    has_fields: bool,
    /// Whether no earlier kernel has stopped, and the state is not spoiled.
    pub data_is_sound: Option<Register>,
    /// The number of a check that has failed, or 0.
    failed_check: Register,
    /// Whether the body that is being written has made one.
    has_checked: bool,
    messages: Vec<String>,
}

fn field(code: &mut Code, name: &str) -> Register {
    code.compute(Class::Bits64, "ld.param.u64", format_args!("[guard_{name}]"))
}

impl Guard {
    pub fn new(code: &mut Code, has_fields: bool) -> Self {
        let failed_check = code.define(Class::Bits32, "mov.b32", 0);
        Self { has_fields, data_is_sound: None, failed_check, has_checked: false, messages: Vec::new() }
    }

    /// Finds out whether the data is sound, if that `matters` to the body.
    pub fn ask(&mut self, code: &mut Code, matters: bool) {
        self.data_is_sound = (self.has_fields && matters).then(|| {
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
    }

    /// Of several that fail, the first is kept.
    pub fn check(&mut self, code: &mut Code, message: &str, holds: Register, applies: Option<Register>) {
        if !self.messages.iter().any(|known| known == message) {
            self.messages.push(message.into());
        }
        let number = 1 + self.messages.iter().take_while(|known| *known != message).count();
        let failed_check = self.failed_check;
        let fails = code.compute(Class::Predicate, "not.pred", holds);
        let applies = code.both(applies, self.data_is_sound);
        let fails = code.both(Some(fails), applies).unwrap_or(fails);
        let is_first = code.define(Class::Predicate, "setp.eq.and.b32", format_args!("{failed_check}, 0, {fails}"));
        code.line(format_args!("@{is_first} mov.b32 {failed_check}, {number}"));
        self.has_checked = true;
    }

    /// Ends a body.
    pub fn end(&mut self, code: &mut Code) {
        self.data_is_sound = None;
        if !std::mem::take(&mut self.has_checked) {
            return code.line("ret");
        }
        let failed_check = self.failed_check;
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

    pub fn into_messages(self) -> Vec<String> {
        self.messages
    }
}
