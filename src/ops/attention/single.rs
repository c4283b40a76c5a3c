//! Our attention kernels for one query.

use std::ffi::CStr;

use super::job::Job;
use crate::device::Gpu;
use crate::error::Result;
use crate::format::DType;
use crate::kernel::{Builtin, Builtins, Reads, Ready, Writes, builtin, parameters};
use crate::ops::Queue;
use crate::plan::operators::{AttentionPart, KeyRanges, Purpose, SingleQuery};
use crate::plan::{Geometry, Optimization, Role};

parameters! { "single.cu":
    struct Single {
        query: Reads, key: Reads, value: Reads, bias: Reads, ranges: Reads, out: Writes, log_sums: Writes,
        partials: Writes, counters: Writes,
        query_steps: [i64; 2], key_steps: [i64; 3], value_steps: [i64; 3], bias_steps: [i64; 2], out_steps: [i64; 2],
        heads: i32, group: i32, width: i32, first: i32, end: i32, range_step: i32, log_sum_length: i32, least_keys: i32,
        scale: f32, lowest: f32, empty_log_sum: f32, blocks_per_group: i32,
    }
    struct Ranges {
        bias: Reads, ranges: Writes, counters: Writes, steps: [i64; 2], heads: i32, first: i32, end: i32, counter_count: i32,
    }
}

/// In the order of the kernel's pointers.
const ROLES: [Role; 9] = [
    Role::Query,
    Role::Key,
    Role::Value,
    Role::Bias,
    Role::KeyRanges,
    Role::Out,
    Role::LogSums,
    Role::Partials,
    Role::Counters,
];
const THREADS: u32 = 256;
/// Of a head, in bytes. A warp has one key or more.
const MOST_WIDTH: usize = 512;
/// Of all a block's heads together.
const MOST_COLUMNS: i32 = 1024;
/// Joining splits costs about as much as going through this many bytes of keys.
const LEAST_SPLIT_BYTES: i32 = 32 << 10;
const MOST_SPLITS: i32 = 32;
/// Keys stay in the GPU's cache if that is this many times their size.
const ROOM_IN_CACHE: i64 = 6;

fn builtin(dtype: DType, name: &'static CStr) -> Builtin {
    let file = match dtype {
        DType::Float16 => builtin!("single_f16.ptx", c""),
        DType::Bfloat16 => builtin!("single_bf16.ptx", c""),
        _ => builtin!("single_f32.ptx", c""),
    };
    Builtin { name, ..file }
}

fn least_keys(dtype: DType, width: i32) -> i32 {
    LEAST_SPLIT_BYTES / (width * dtype.size() as i32)
}

/// How many splits keep the GPU busy, if there are that many blocks for each.
fn splits_to_fill(gpu: &Gpu, blocks: i64) -> i32 {
    (2 * i64::from(gpu.device.properties.multiprocessors) / blocks).max(1) as i32
}

/// The kernel, and how many heads each of its blocks takes.
///
/// Heads in one block read their keys once. But while the keys fit in the GPU's cache, more blocks end sooner.
fn choose_kernel(gpu: &Gpu, single: &SingleQuery) -> (i32, &'static CStr) {
    const KERNELS: [(i32, &CStr); 4] = [
        (1, c"devbound_attend_single_1"),
        (2, c"devbound_attend_single_2"),
        (4, c"devbound_attend_single_4"),
        (8, c"devbound_attend_single_8"),
    ];
    let &SingleQuery { dtype, batch, heads, group, width, band: [first, end], .. } = single;
    let all_heads = i64::from(batch) * i64::from(heads);
    let key_bytes = all_heads / i64::from(group) * i64::from(end - first) * i64::from(width) * dtype.size() as i64;
    let is_cached = key_bytes <= i64::from(gpu.device.properties.cache_bytes) / ROOM_IN_CACHE;
    let least_blocks = if is_cached { gpu.device.properties.multiprocessors / 5 } else { 0 };
    let suits = |&(together, _): &(i32, &CStr)| {
        let has_room = together * width <= MOST_COLUMNS && together < 2 * group;
        has_room && all_heads / i64::from(together) >= i64::from(least_blocks)
    };
    KERNELS.into_iter().rfind(suits).unwrap_or(KERNELS[0])
}

impl Builtins {
    /// `pointer` gives the one for a role, or 0.
    pub fn attend_single(&self, gpu: &Gpu, single: &SingleQuery, pointer: impl Fn(Role) -> usize) -> Result<Ready> {
        let &SingleQuery { dtype, batch, heads, group, width, band: [first, end], .. } = single;
        let (together, name) = choose_kernel(gpu, single);
        let blocks_per_group = num_integer::div_ceil(group, together);
        let across = heads / group * blocks_per_group;
        let splits = single.most_splits.min(splits_to_fill(gpu, i64::from(across) * i64::from(batch)));
        let [query, key, value, bias, ranges] = [0, 1, 2, 3, 4].map(|place| Reads(pointer(ROLES[place])));
        let [out, log_sums, partials, counters] = [5, 6, 7, 8].map(|place| Writes(pointer(ROLES[place])));
        let [scale, lowest, empty_log_sum] = single.numbers.map(f32::from_bits);
        let job = Single {
            query,
            key,
            value,
            bias,
            ranges,
            out,
            log_sums,
            partials,
            counters,
            query_steps: single.query_steps,
            key_steps: single.key_steps,
            value_steps: single.value_steps,
            bias_steps: single.bias_steps,
            out_steps: single.out_steps,
            heads,
            group,
            width,
            first,
            end,
            range_step: single.has_own_ranges.into(),
            log_sum_length: single.log_sum_length,
            least_keys: least_keys(dtype, width),
            scale,
            lowest,
            empty_log_sum,
            blocks_per_group,
        };
        let grid = [across, splits, batch].map(|size| size as u32);
        self.ready(gpu, builtin(dtype, name), Geometry { grid, block: [THREADS, 1, 1], shared_bytes: 0 }, &job)
    }
}

fn find_ranges(queue: &mut Queue, part: KeyRanges, bias: Reads, [ranges, counters]: [Writes; 2]) -> Result<()> {
    let &KeyRanges { dtype, rows, heads, steps, band: [first, end], counters: counter_count } = &part;
    let job = Ranges { bias, ranges, counters, steps, heads, first, end, counter_count };
    let threads = ((end - first).max(1) as u32 / 4).next_power_of_two().clamp(32, 1024);
    let geometry = Geometry { grid: [rows as u32, 1, 1], block: [threads, 1, 1], shared_bytes: 0 };
    let ready = queue.resources.builtins.ready(queue.gpu, builtin(dtype, c"devbound_key_ranges"), geometry, &job)?;
    let roles = (bias.0 != 0).then_some(Role::Bias).into_iter().chain([Role::KeyRanges, Role::Counters]);
    queue.submit_as(ready, Purpose::Attention(AttentionPart::KeyRanges(part)), roles)
}

impl Job {
    /// Queues the work, and says whether these kernels are the ones for it.
    pub fn attend_single(self, queue: &mut Queue, dtype: DType) -> Result<bool> {
        /// A pass may find that this many heads share their keys.
        const USUAL_GROUP: i64 = 8;
        let &Self { batch, heads, keys, key_width: width, .. } = &self;
        let is_one_shape = width == self.value_width && self.heads_per_key == self.heads_per_value;
        let fits =
            width as usize * dtype.size() <= MOST_WIDTH && batch as u32 <= queue.gpu.device.properties.max_grid[2];
        if self.queries != 1 || !is_one_shape || !fits || !self.is_in_words() {
            return Ok(false);
        }
        let band = [self.earliest.max(0), keys.min(self.latest + 1)];
        let all_heads = i64::from(batch) * i64::from(heads);
        let by_length = num_integer::div_ceil(band[1] - band[0], least_keys(dtype, width)).clamp(1, MOST_SPLITS);
        let most_splits = by_length.min(splits_to_fill(queue.gpu, num_integer::div_ceil(all_heads, USUAL_GROUP)));
        // Few keys are read in less time than it takes to find which of them count.
        let skips_keys =
            self.bias.start.0 != 0 && by_length > 1 && !queue.settings.skipped_passes.contains(&Optimization::Masks);
        let [row_step, head_step, ..] = self.bias.steps;
        let single = SingleQuery {
            dtype,
            batch,
            heads,
            group: self.heads_per_key,
            keys,
            width,
            band,
            query_steps: [self.query.steps[0], self.query.steps[1]],
            key_steps: [0, 1, 2].map(|dim| self.key.steps[dim]),
            value_steps: [0, 1, 2].map(|dim| self.value.steps[dim]),
            bias_steps: [row_step, head_step],
            out_steps: [self.out_steps[0], self.out_steps[1]],
            has_own_ranges: skips_keys && row_step != 0,
            most_splits,
            log_sum_length: self.log_sum_length,
            numbers: [self.scale, self.lowest, self.empty_log_sum].map(f32::to_bits),
        };

        let rows = if single.has_own_ranges { batch } else { 1 };
        let mut scratch =
            |is_needed: bool, words: i64| is_needed.then(|| queue.scratch(DType::Int32, &[words])).transpose();
        let is_split = most_splits > 1;
        let ranges = scratch(skips_keys || is_split, 2 * i64::from(rows))?;
        let counters = scratch(ranges.is_some(), if is_split { all_heads } else { 1 })?;
        let partials = scratch(is_split, all_heads * i64::from(most_splits * (width + 2)))?;
        if let (Some(ranges), Some(counters)) = (&ranges, &counters) {
            let heads = if head_step == 0 { 1 } else { heads };
            let count = counters.layout.shape[0] as i32;
            let part = KeyRanges { dtype, rows, heads, steps: single.bias_steps, band, counters: count };
            let bias = if skips_keys { self.bias.start } else { Reads(0) };
            find_ranges(queue, part, bias, [ranges.writes(), counters.writes()])?;
        }
        let [ranges, partials, counters] =
            [&ranges, &partials, &counters].map(|tensor| tensor.as_ref().map_or(0, |it| it.pointer()));
        let pointer = |role| match role {
            Role::Query => self.query.start.0,
            Role::Key => self.key.start.0,
            Role::Value => self.value.start.0,
            Role::Bias => self.bias.start.0,
            Role::Out => self.out.0,
            Role::LogSums => self.log_sums.0,
            Role::KeyRanges => ranges,
            Role::Partials => partials,
            Role::Counters if is_split => counters,
            _ => 0,
        };
        let ready = queue.resources.builtins.attend_single(queue.gpu, &single, pointer)?;
        let roles = ROLES.into_iter().filter(|&role| pointer(role) != 0);
        queue.submit_as(ready, Purpose::Attention(AttentionPart::Attend(single)), roles).map(|()| true)
    }
}
