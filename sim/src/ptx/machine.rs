//! What an instruction acts on: a warp's registers, and the memory that its block can reach.

use crate::status::Error;

pub const LANES: usize = 32;

/// One register, in every lane.
pub type Row = [u64; LANES];
pub type Register = usize;
/// One bit for each lane.
pub type Mask = u32;

// Generic addresses of the on-chip spaces. The low half is the offset within the space.
pub const SHARED_WINDOW: u64 = 0xffff_ff01 << 32;
pub const LOCAL_WINDOW: u64 = 0xffff_ff02 << 32;
pub const PARAMETER_WINDOW: u64 = 0xffff_ff03 << 32;
pub const OFFSET_BITS: u64 = 0xffff_ffff;
/// From this bit on, an address in shared memory may have a block's rank in its cluster, plus one.
pub const RANK_SHIFT: u32 = 24;

/// Why a kernel died.
pub struct Fault {
    pub error: Error,
    pub detail: String,
}

impl Fault {
    #[cold]
    pub fn new(error: Error, detail: impl Into<String>) -> Box<Self> {
        Box::new(Self { error, detail: detail.into() })
    }
}

pub type Outcome<T = ()> = Result<T, Box<Fault>>;

/// A run of global addresses and the host memory behind it.
#[derive(Clone, Copy)]
pub struct Window {
    pub start: u64,
    pub bytes: u64,
    pub host: *mut u8,
    pub writable: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Touch {
    Read,
    Atomic,
    Write,
}

/// The global memory that a kernel may touch.
///
/// # Safety
/// A returned window must stay valid for as long as `self` is borrowed.
pub unsafe trait GlobalMemory {
    fn window(&self, address: u64) -> Option<Window>;

    /// Whether it wants to be told of each access.
    fn is_watched(&self) -> bool;

    fn note(&self, touch: Touch, address: u64, bytes: u64);
}

pub fn lanes(mut mask: Mask) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = mask.trailing_zeros() as usize;
        mask &= mask.wrapping_sub(1);
        (lane < LANES).then_some(lane)
    })
}

pub struct Warp<'a> {
    pub rows: &'a mut [Row],
    /// Every lane's local memory, end to end.
    pub local: &'a mut [u8],
    /// In its block.
    pub number: usize,
}

impl Warp<'_> {
    #[inline(always)]
    pub fn write(&mut self, register: Register, mask: Mask, values: &Row) {
        let row = &mut self.rows[register];
        if mask == Mask::MAX { *row = *values } else { lanes(mask).for_each(|lane| row[lane] = values[lane]) }
    }

    /// The lanes in which a predicate holds.
    pub fn ballot(&self, predicate: Register) -> Mask {
        self.rows[predicate].iter().enumerate().fold(0, |mask, (lane, value)| mask | (*value as Mask & 1) << lane)
    }

    /// Applies `function` in every lane, so it must be harmless on the junk that inactive lanes hold.
    #[inline(always)]
    pub fn map<const N: usize>(
        &mut self,
        to: Register,
        from: [Register; N],
        mask: Mask,
        function: impl Fn([u64; N]) -> u64,
    ) {
        let sources = from.map(|register| &self.rows[register]);
        let mut values = [0; LANES];
        for (lane, value) in values.iter_mut().enumerate() {
            *value = function(std::array::from_fn(|index| sources[index][lane]));
        }
        self.write(to, mask, &values);
    }
}

/// A memory operand.
#[derive(Clone, Copy)]
pub struct Address {
    pub base: Register,
    pub offset: i64,
    pub space: Space,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Space {
    Shared,
    Global,
    /// Its variables have generic addresses, of which a kernel may keep only the low half.
    Local,
    /// Parameters have generic addresses, so their space is this one too.
    Generic,
}

#[derive(Clone, Copy)]
pub struct Access {
    pub bytes: u64,
    pub write: bool,
}

pub struct Memory<'a> {
    /// That of each block of the cluster. It is empty once its block has ended.
    pub shared: Vec<Vec<u8>>,
    /// Of the block that runs.
    pub rank: usize,
    parameters: Vec<u8>,
    global: &'a dyn GlobalMemory,
    recent: Window,
    is_watched: bool,
    /// Set while an atomic operation reads and writes.
    pub is_atomic: bool,
}

impl<'a> Memory<'a> {
    pub fn new(parameters: &[u8], global: &'a dyn GlobalMemory) -> Self {
        let recent = Window { start: 0, bytes: 0, host: std::ptr::null_mut(), writable: false };
        Self {
            shared: Vec::new(),
            rank: 0,
            parameters: parameters.to_vec(),
            global,
            recent,
            is_watched: global.is_watched(),
            is_atomic: false,
        }
    }

    /// Checks one lane's access and returns host memory that is valid for `access.bytes`.
    #[inline(always)]
    pub fn locate(&mut self, warp: &mut Warp, lane: usize, at: Address, access: Access) -> Outcome<*mut u8> {
        let mut address = warp.rows[at.base][lane].wrapping_add_signed(at.offset);
        let on_chip = |start, bytes: &mut [u8], writable| Window {
            start,
            bytes: bytes.len() as u64,
            host: bytes.as_mut_ptr(),
            writable,
        };
        let window = match (at.space, address & !OFFSET_BITS) {
            (Space::Shared, _) | (Space::Generic, SHARED_WINDOW) => {
                let rank = ((address & OFFSET_BITS) >> RANK_SHIFT).checked_sub(1).map_or(self.rank, |it| it as usize);
                address &= (1 << RANK_SHIFT) - 1;
                on_chip(0, self.shared.get_mut(rank).ok_or_else(|| refusal(address, access))?, true)
            }
            (Space::Local, _) | (Space::Generic, LOCAL_WINDOW) => {
                address = address & OFFSET_BITS | LOCAL_WINDOW;
                let bytes = warp.local.len() / LANES;
                on_chip(LOCAL_WINDOW, &mut warp.local[lane * bytes..][..bytes], true)
            }
            (Space::Generic, PARAMETER_WINDOW) => on_chip(PARAMETER_WINDOW, &mut self.parameters, false),
            _ => {
                if address.wrapping_sub(self.recent.start) >= self.recent.bytes {
                    self.recent = self.global.window(address).ok_or_else(|| refusal(address, access))?;
                }
                if self.is_watched {
                    let plain = if access.write { Touch::Write } else { Touch::Read };
                    self.global.note(if self.is_atomic { Touch::Atomic } else { plain }, address, access.bytes);
                }
                self.recent
            }
        };
        let offset = address - window.start;
        if address & (access.bytes - 1) != 0
            || offset + access.bytes > window.bytes
            || (access.write && !window.writable)
        {
            return Err(refusal(address, access));
        }
        Ok(window.host.wrapping_add(offset as usize))
    }

    pub fn read<const N: usize>(&mut self, warp: &mut Warp, lane: usize, at: Address) -> Outcome<[u8; N]> {
        let host = self.locate(warp, lane, at, Access { bytes: N as u64, write: false })?;
        // SAFETY: `locate` checked the extent.
        Ok(unsafe { host.cast::<[u8; N]>().read() })
    }

    pub fn write<const N: usize>(&mut self, warp: &mut Warp, lane: usize, at: Address, bytes: [u8; N]) -> Outcome {
        let host = self.locate(warp, lane, at, Access { bytes: N as u64, write: true })?;
        // SAFETY: `locate` checked the extent and that it may be written.
        unsafe { host.cast::<[u8; N]>().write(bytes) };
        Ok(())
    }
}

#[cold]
fn refusal(address: u64, access: Access) -> Box<Fault> {
    let error = if address.is_multiple_of(access.bytes) { Error::IllegalAddress } else { Error::MisalignedAddress };
    Fault::new(error, format!("{}-byte {} at {address:#x}", access.bytes, if access.write { "write" } else { "read" }))
}
