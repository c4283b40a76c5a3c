//! One piece of GPU work, and the bytes that it uses.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::operators::{AttentionPart, HostCall, LibraryCall, LineProducts, Purpose, SingleQuery};
use super::{Address, Base, BufferId, CodeId, KernelArgument, KernelCall, Layout, WeightId};
use crate::loops::Call;

#[derive(Clone)]
pub struct Step {
    pub work: Work,
    pub operands: SmallVec<[Operand; 6]>,
    /// A step that a pass made has none until it is linked.
    pub code: Option<CodeId>,
}

#[derive(Clone, Hash)]
pub enum Work {
    Kernel(KernelCall),
    /// A kernel that a pass has made, with its name. It is emitted once no pass can change it any more.
    Generated(Arc<str>, Call),
    /// Of the elements that the layout places, from [`Role::Input`] to [`Role::Out`].
    Copy(Box<Layout>),
    Lines(Box<LineProducts>),
    Attention(Box<SingleQuery>),
    Library(Box<LibraryCall>),
    Host(Box<HostCall>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    Read,
    /// The kernel's code could not be read.
    Unknown,
    /// It may read them too.
    Write,
}

/// What an operand is to its step's work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// Of a kernel or a host's operator, which names it by its index among the step's operands.
    Argument,
    Out,
    LogSums,
    Input,
    Weight,
    Left,
    Right,
    Bias,
    LeftScale,
    RightScale,
    Query,
    Key,
    Value,
    /// For each row of a batch, the first key that counts and the end of those.
    KeyRanges,
    /// The results of an attention's splits, and how many of them have ended.
    Partials,
    Counters,
    /// A library's scratch memory.
    Workspace,
}

#[derive(Clone, Debug)]
pub struct Operand {
    pub address: Address,
    pub access: Access,
    /// The bytes of the buffer or weight that are used: [`Operand::WHOLE`], unless less is proved.
    pub bytes: Range<usize>,
    pub role: Role,
    /// Which product it belongs to, in a step that was merged from several. Otherwise 0.
    pub part: usize,
}

impl Operand {
    pub const WHOLE: Range<usize> = 0..usize::MAX;

    /// For a kernel that may use any byte of the buffer or weight that it is given.
    pub fn whole(address: Address, access: Access) -> Self {
        Self { address, access, bytes: Self::WHOLE, role: Role::Argument, part: 0 }
    }

    /// For work that uses the tensor at `address` and nothing around it.
    pub fn of_tensor(address: Address, layout: &Layout, access: Access, role: Role) -> Self {
        let span = layout.span();
        let at = |shift| address.offset.saturating_add_signed(shift);
        Self { address, access, bytes: at(span.start)..at(span.end), role, part: 0 }
    }

    pub fn buffer(&self) -> Option<BufferId> {
        if let Base::Buffer(buffer) = self.address.base { Some(buffer) } else { None }
    }

    pub fn weight(&self) -> Option<WeightId> {
        if let Base::Weight(weight) = self.address.base { Some(weight) } else { None }
    }

    pub fn as_read(&self) -> Self {
        Self { access: Access::Read, ..self.clone() }
    }

    pub fn may_write(&self) -> bool {
        self.access != Access::Read
    }

    /// Whether the result depends on which of the two comes first.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        self.address.base == other.address.base
            && (self.may_write() || other.may_write())
            && self.bytes.start.max(other.bytes.start) < self.bytes.end.min(other.bytes.end)
    }
}

impl Step {
    pub fn new(work: Work, operands: impl IntoIterator<Item = Operand>) -> Self {
        Self { work, operands: operands.into_iter().collect(), code: None }
    }

    /// Between two buffers that both hold `layout`. `access` is to the first.
    pub fn copy(to: BufferId, from: BufferId, layout: &Layout, access: Access) -> Self {
        let to = Operand::of_tensor(to.into(), layout, access, Role::Out);
        let from = Operand::of_tensor(from.into(), layout, Access::Read, Role::Input);
        Self::new(Work::Copy(layout.clone().into()), [to, from])
    }

    /// The addresses in a library's or the host's kernels cannot be changed once they are in a graph.
    pub fn can_be_patched(&self) -> bool {
        !matches!(self.work, Work::Library(_) | Work::Host(_))
    }

    /// The host's operators may do more than their operands show, so each runs on every call, and in their order.
    pub fn is_hosts(&self) -> bool {
        matches!(self.work, Work::Host(_))
    }

    pub fn operand(&self, role: Role) -> Option<&Operand> {
        self.operand_of_part(role, 0)
    }

    pub fn operand_of_part(&self, role: Role, part: usize) -> Option<&Operand> {
        self.operands.iter().find(|operand| operand.role == role && operand.part == part)
    }

    pub fn conflicts_with(&self, other: &Self) -> bool {
        (self.is_hosts() && other.is_hosts())
            || self.operands.iter().any(|ours| other.operands.iter().any(|theirs| ours.conflicts_with(theirs)))
    }

    pub fn generated(&self) -> Option<&Call> {
        match &self.work {
            Work::Kernel(call) => call.generated.as_ref(),
            Work::Generated(_, call) => Some(call),
            _ => None,
        }
    }

    pub fn purpose(&self) -> Option<&Purpose> {
        if let Work::Kernel(call) = &self.work { call.purpose.as_deref() } else { None }
    }

    pub fn attention(&self) -> Option<&AttentionPart> {
        if let Some(Purpose::Attention(part)) = self.purpose() { Some(part) } else { None }
    }

    /// The launch, if it has a guard.
    pub fn guarded(&self) -> Option<&KernelCall> {
        if let Work::Kernel(call) = &self.work { call.checks.is_some().then_some(call) } else { None }
    }

    /// Whether it can fail its call.
    pub fn checks_indices(&self) -> bool {
        self.guarded().and_then(|call| call.checks.as_ref()).is_some_and(|checks| !checks.is_empty())
    }

    /// If it takes a random seed: how many the run has drawn before.
    pub fn draw(&self) -> Option<u64> {
        let Work::Kernel(call) = &self.work else { return None };
        call.arguments.iter().find_map(|it| if let KernelArgument::Seed { draw } = *it { Some(draw) } else { None })
    }
}
