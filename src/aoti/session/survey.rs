//! Finds the layout that a model's kernels assume of its convolutions' results.
//!
//! cuDNN gives channels-last results for channels-last operands. A model that was exported with cuDNN turned off expects
//! row-major ones, and its file does not say so. But the way in which its kernels index a result does.

use rustc_hash::FxHashMap;

use crate::loops::{Call, Linear, Sized};
use crate::ops::Tensor;
use crate::plan::{Address, Base, Layout, Operand};

#[derive(Clone, Copy, PartialEq)]
enum Order {
    RowMajor,
    ChannelsLast,
}

/// A dense tensor of a batch, channels and space, whose two orders differ.
#[derive(Clone)]
struct Image {
    layout: Layout,
    order: Order,
    channels: i64,
    pixels: i64,
}

/// What a dry run has shown so far.
#[derive(Default)]
pub struct Survey {
    /// The results that were given as channels-last, and whether each has been read.
    results: FxHashMap<Base, (Image, bool)>,
    /// Other tensors, whose layouts the wrapper has stated.
    stated: FxHashMap<Base, Image>,
    /// The signs of row-major, less those of channels-last. One alone may come of sizes that are equal by chance.
    balance: i64,
}

fn base_of(tensor: &Tensor) -> Option<Base> {
    Address::of(tensor.pointer()).map(|address| address.base)
}

impl Image {
    fn of(layout: &Layout) -> Option<Self> {
        let (channels, space) = (*layout.shape.get(1)?, &layout.shape[2..]);
        let pixels = space.iter().product();
        let order = match layout.strides[1] {
            _ if channels < 2 || pixels < 2 => return None,
            _ if layout.is_row_major() => Order::RowMajor,
            1 => Order::ChannelsLast,
            _ => return None,
        };
        Some(Self { layout: layout.clone(), order, channels, pixels })
    }

    /// The order in which the channels lie that far apart.
    fn order_with(&self, channel_stride: i64) -> Option<Order> {
        if channel_stride == 1 {
            Some(Order::ChannelsLast)
        } else {
            (channel_stride == self.pixels).then_some(Order::RowMajor)
        }
    }

    /// The order that some loops over it show, each with a count and a stride.
    fn order_by_loops(&self, loops: &[(i64, i64)]) -> Option<Order> {
        let shows = |inner: i64, outer: i64| {
            loops
                .iter()
                .any(|&(count, stride)| (count, stride) == (inner, 1) || (stride == inner && count % outer == 0))
        };
        match (shows(self.pixels, self.channels), shows(self.channels, self.pixels)) {
            (true, false) => Some(Order::RowMajor),
            (false, true) => Some(Order::ChannelsLast),
            _ => None,
        }
    }

    /// The order of a result that is read at `ours`, in a kernel that uses one value for each channel at `theirs`.
    fn order_by_vector(&self, sized: &Sized, ours: &Linear, theirs: &Linear) -> Option<Order> {
        let first = theirs.term_ids().find(|&term| theirs.factor_of(term) == 1)?;
        let is_vector = sized.is_strided(theirs) && sized.over_all(theirs).high as i64 + 1 == self.channels;
        self.order_with(ours.factor_of(first)).filter(|_| is_vector)
    }

    /// The same, where `theirs` is in another tensor of this shape.
    fn order_by_twin(&self, ours: &Linear, theirs: &Linear, twin: &Self) -> Option<Order> {
        // Otherwise the twin may be a permutation.
        if twin.layout.shape != self.layout.shape || self.layout.shape[2..].contains(&self.channels) {
            return None;
        }
        if ours == theirs {
            return Some(twin.order);
        }
        let channel = theirs.term_ids().find(|&term| theirs.factor_of(term) == twin.layout.strides[1])?;
        self.order_with(ours.factor_of(channel))
    }
}

impl Survey {
    pub fn wants_row_major(&self) -> bool {
        self.balance > 0
    }

    fn count(&mut self, order: Option<Order>) {
        self.balance += order.map_or(0, |order| if order == Order::RowMajor { 1 } else { -1 });
    }

    pub fn note_result(&mut self, result: &Tensor) {
        let Some((base, image)) = base_of(result).zip(Image::of(&result.layout)) else { return };
        match image.order {
            Order::ChannelsLast => _ = self.results.insert(base, (image, false)),
            Order::RowMajor => _ = self.stated.insert(base, image),
        }
    }

    /// Of a new tensor, or of a view.
    pub fn note_layout(&mut self, tensor: &Tensor) {
        let Some(base) = base_of(tensor) else { return };
        self.stated.remove(&base);
        // Once a result has been read, a view of it may only be a new use of its memory.
        if let Some((result, false)) = self.results.remove(&base) {
            let loops = Vec::from_iter(tensor.layout.shape.iter().copied().zip(tensor.layout.strides.iter().copied()));
            self.count(result.order_by_loops(&loops));
        } else if let Some(image) = Image::of(&tensor.layout) {
            self.stated.insert(base, image);
        }
    }

    pub fn note_launch(&mut self, launch: Option<&Call>, operands: &[Operand]) {
        if let Some(launch) = launch.filter(|_| operands.iter().any(|it| self.results.contains_key(&it.address.base))) {
            self.read_signs(launch, operands);
        }
        for operand in operands {
            if let Some((_, is_read)) = self.results.get_mut(&operand.address.base) {
                *is_read = true;
            }
        }
    }

    /// Memory that is reused without a view keeps its layout, so any access to a result's memory shows that.
    fn read_signs(&mut self, launch: &Call, operands: &[Operand]) {
        let sized = launch.sized();
        let accesses = launch.kernel.accesses().filter_map(|(_, access)| {
            Some((operands[launch.operand(access.tensor)?].address.base, &sized.sums[access.offset]))
        });
        let accesses = Vec::from_iter(accesses);
        let mut signs = Vec::new();
        for (result, ours) in accesses.iter().filter_map(|&(base, sum)| Some((&self.results.get(&base)?.0, sum))) {
            let loops = Vec::from_iter(sized.runs(&[ours]).iter().map(|run| (run.count, run.strides[0])));
            signs.push(result.order_by_loops(&loops));
            signs.extend(accesses.iter().map(|&(base, theirs)| match self.stated.get(&base) {
                Some(twin) => result.order_by_twin(ours, theirs, twin),
                None if self.results.contains_key(&base) => None,
                None => result.order_by_vector(&sized, ours, theirs),
            }));
        }
        for sign in signs {
            self.count(sign);
        }
    }
}
