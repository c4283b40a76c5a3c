//! Each kind of thing in a plan has an id of its own type, so one cannot index the list of another.

use index_vec::define_index_type;

define_index_type! {
    /// Memory of one call: an input, an output or scratch.
    pub struct BufferId = usize;
    DISPLAY_FORMAT = "b{}";
}

define_index_type! {
    /// One of a program's weights.
    pub struct WeightId = usize;
    DISPLAY_FORMAT = "w{}";
}

define_index_type! {
    /// A step's place in its plan. Passes that add or remove steps change it.
    pub struct StepId = usize;
    DISPLAY_FORMAT = "{}";
}

define_index_type! {
    /// The loaded kernel, library algorithm or host function that does a step's work.
    pub struct CodeId = usize;
}
