//! One piece of GPU work, and the bytes that it uses.

use std::ops::Range;

use smallvec::SmallVec;

use super::operators::{HostCall, LibraryCall, LineProducts};
use super::{Address, Base, KernelCall, Layout, SeedSlot};

#[derive(Clone)]
pub struct Step {
    pub work: Work,
    pub operands: SmallVec<[Operand; 6]>,
    /// Which of the recorder's compiled objects does the work. A step that a pass made has none until it is linked.
    pub code: Option<usize>,
}

#[derive(Clone, Hash)]
pub enum Work {
    Kernel(KernelCall),
    /// Of the elements that the layout places, from the second operand to the first.
    Copy(Box<Layout>),
    Lines(Box<LineProducts>),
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

#[derive(Clone, Debug)]
pub struct Operand {
    pub address: Address,
    pub access: Access,
    /// The bytes of the buffer or weight that are used: [`Operand::WHOLE`], unless less is proved.
    pub bytes: Range<usize>,
    /// Where the address goes: a place in a kernel's arguments, one of a library call's roles, or a host call's slot.
    pub slot: usize,
}

impl Operand {
    pub const WHOLE: Range<usize> = 0..usize::MAX;

    /// For work that uses the tensor at `address` and nothing around it.
    pub fn of_tensor(address: Address, layout: &Layout, access: Access, slot: usize) -> Self {
        let (span, at) = (layout.span(), |shift| address.offset.saturating_add_signed(shift));
        Self { address, access, bytes: at(span.start)..at(span.end), slot }
    }

    pub fn buffer(&self) -> Option<usize> {
        if let Base::Buffer(buffer) = self.address.base { Some(buffer) } else { None }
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
    pub fn copy(to: usize, from: usize, layout: &Layout, access: Access) -> Self {
        let operand = |buffer, access, slot| {
            Operand::of_tensor(Address { base: Base::Buffer(buffer), offset: 0 }, layout, access, slot)
        };
        Self::new(Work::Copy(layout.clone().into()), [operand(to, access, 0), operand(from, Access::Read, 1)])
    }

    /// Every word of the arguments that is a stand-in becomes an operand, if `access` has one for its place and value.
    pub fn kernel(call: KernelCall, access: impl Fn(usize, Address) -> Option<Access>) -> Self {
        let operand = |(index, word): (usize, &[u8; size_of::<usize>()])| {
            let (slot, address) = (index * word.len(), Address::of(usize::from_ne_bytes(*word))?);
            Some(Operand { address, access: access(slot, address)?, bytes: Operand::WHOLE, slot })
        };
        let operands = call.arguments.as_chunks().0.iter().enumerate().filter_map(operand).collect();
        Self { work: Work::Kernel(call), operands, code: None }
    }

    /// The addresses in a library's or the host's kernels cannot be changed once they are in a graph.
    pub fn can_be_patched(&self) -> bool {
        !matches!(self.work, Work::Library(_) | Work::Host(_))
    }

    /// The host's operators may do more than their operands show, so each runs on every call, and in their order.
    pub fn is_hosts(&self) -> bool {
        matches!(self.work, Work::Host(_))
    }

    pub fn operand(&self, slot: usize) -> Option<&Operand> {
        self.operands.iter().find(|operand| operand.slot == slot)
    }

    pub fn conflicts_with(&self, other: &Self) -> bool {
        (self.is_hosts() && other.is_hosts())
            || self.operands.iter().any(|ours| other.operands.iter().any(|theirs| ours.conflicts_with(theirs)))
    }

    /// The launch, if it has a guard.
    pub fn guarded(&self) -> Option<&KernelCall> {
        if let Work::Kernel(call) = &self.work { call.guard.is_some().then_some(call) } else { None }
    }

    /// Whether it can fail its call.
    pub fn checks_indices(&self) -> bool {
        self.guarded().and_then(|call| call.guard.as_ref()).is_some_and(|guard| !guard.checks.is_empty())
    }

    pub fn seed(&self) -> Option<SeedSlot> {
        if let Work::Kernel(call) = &self.work { call.seed } else { None }
    }
}
