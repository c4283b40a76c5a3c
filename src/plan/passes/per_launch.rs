//! Layers repeat their launches, so a pass works out each thing about one only once.

use std::hash::Hash;
use std::sync::Arc;

use index_vec::IndexVec;
use rustc_hash::FxHashMap;
use smart_default::SmartDefault;

use crate::loops::{Call, Kernel, ParameterId, Passed};

/// The kernel's address, which is far quicker to hash than its values, and the arguments.
type Launch = (usize, IndexVec<ParameterId, Passed>);

#[derive(SmartDefault)]
pub struct PerLaunch<Question, Answer> {
    /// Each with its kernel, so that no other can come to have that address.
    answers: FxHashMap<(Launch, Question), (Answer, Arc<Kernel>)>,
}

impl<Question: Eq + Hash, Answer: Clone> PerLaunch<Question, Answer> {
    /// `work_out` may depend on nothing but the call and the question.
    pub fn get(&mut self, call: &Call, question: Question, work_out: impl FnOnce() -> Answer) -> Answer {
        let launch = (Arc::as_ptr(&call.kernel).addr(), call.arguments.clone());
        let (answer, _) = self.answers.entry((launch, question)).or_insert_with(|| (work_out(), call.kernel.clone()));
        answer.clone()
    }
}
