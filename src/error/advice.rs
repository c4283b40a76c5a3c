//! What an error tells its reader to do, and how each interface spells that.

/// The interface through which a message is read. Each has its own functions and options.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wording {
    Rust,
    C,
    Python,
    Command,
    Triton,
    ExecuTorch,
}

/// The end of a message, after its last semicolon.
#[derive(Clone, Debug, derive_more::From)]
pub enum Advice {
    /// It names no function or option, so it reads the same everywhere.
    #[from]
    Plain(&'static str),
    Open(i32),
    OpenAgain,
    CopyToGpu,
    UseReachableMemory,
    UsePinnedMemory,
    PassWritableOutput,
    PassWritableInput,
    CallDirectly,
    LeaveOutputsToTheCall,
    AllowCaptures,
    ChooseStateSharing,
    /// With the rest of the sentence, such as an example.
    Declare(String),
    /// With the declarations that would do.
    VouchForSmallSizes(String),
}

impl Advice {
    /// The last arm of each advice is C's. It also stands in where an interface cannot meet that error.
    pub(super) fn spelled_for(&self, wording: Wording) -> String {
        use {Advice::*, Wording::*};
        let declare_where = match wording {
            Rust => "with LoadOptions::declare",
            C => "in the load options",
            Python => "with load's declarations=",
            Command => "with --declare",
            Triton => "in the parameter declarations, or with --declare",
            ExecuTorch => "in the backend option declarations or the variable DEVBOUND_DECLARATIONS",
        };
        let text = match (self, wording) {
            (Plain(text), _) => *text,
            (Open(ordinal), Rust) => &format!("call Gpu::open({ordinal}) first"),
            (Open(_), Python) => "load a model there first",
            (Open(ordinal), _) => &format!("call devbound_init({ordinal}, NULL) first"),
            (OpenAgain, Rust) => "call Gpu::open and make them again",
            (OpenAgain, Python) => "load the model again",
            (OpenAgain, _) => "call devbound_init and make them again",
            (CopyToGpu, Rust) => "copy it with Buffer::copy_from",
            (CopyToGpu, Python) => "copy it to that GPU",
            (CopyToGpu, _) => "copy it with devbound_copy",
            (UseReachableMemory, Rust) => "use a Buffer",
            (UseReachableMemory, Python) => "use an array in that GPU's memory, or NumPy's",
            (UseReachableMemory, _) => "use devbound_alloc or devbound_host_alloc",
            (UsePinnedMemory, Rust) => "use a Buffer",
            (UsePinnedMemory, Python) => "use an array in the GPU's memory",
            (UsePinnedMemory, _) => "use memory from devbound_host_alloc",
            (PassWritableOutput | PassWritableInput, Rust) => "pass a mutable slice",
            (PassWritableOutput, Python) => "pass an array that can be written",
            (PassWritableInput, Python) => "pass a copy, also if it only shares memory with another input",
            (PassWritableOutput | PassWritableInput, _) => "pass memory that may be written",
            (CallDirectly, Rust) => "use Program::run",
            (CallDirectly, Python) => "call the model itself, on PyTorch's tensors in the GPU's memory",
            (CallDirectly, _) => "use devbound_execute",
            (LeaveOutputsToTheCall, Rust) => "let Program::run allocate the outputs",
            (LeaveOutputsToTheCall, _) => "let devbound_execute allocate the outputs",
            (AllowCaptures, Rust) => "load it without LoadOptions::await_index_checks",
            (AllowCaptures, _) => "load it without DEVBOUND_LOAD_AWAIT_INDEX_CHECKS",
            (ChooseStateSharing, Rust) => "say which with LoadOptions::state_sharing, or load one method",
            (ChooseStateSharing, Python) => {
                r#"load it with state="shared" or state="separate", or name one with method="#
            }
            (ChooseStateSharing, Command) => "load it with --shared-state or --separate-state",
            (ChooseStateSharing, _) => {
                "load it with DEVBOUND_LOAD_SHARED_STATE or DEVBOUND_LOAD_SEPARATE_STATE, or load one method"
            }
            (Declare(rest), _) => &format!("declare it {declare_where}, {rest}"),
            (VouchForSmallSizes(statements), _) => {
                let allow_all = match wording {
                    Rust => "LoadOptions::allow_sizes_below_2",
                    C => "DEVBOUND_LOAD_ALLOW_SIZES_BELOW_2",
                    Python => "allow_sizes_below_2=True",
                    Command => "--allow-sizes-below-2",
                    Triton | ExecuTorch => "\"input*[*] >= 0\"",
                };
                &format!(
                    "PyTorch compiles for sizes from 2, so a smaller one can give a wrong answer. If this model is right \
                     there, declare \"{statements}\" {declare_where}, or allow all such sizes with {allow_all}"
                )
            }
        };
        text.to_owned()
    }
}
