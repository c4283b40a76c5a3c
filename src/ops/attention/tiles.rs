//! Our attention kernel for tensor cores, and how its work is divided so that even one query fills the GPU.

use std::ffi::CStr;

use super::job::{JOIN_SPLITS, Job};
use crate::driver::Properties;
use crate::error::Result;
use crate::format::DType;
use crate::kernel::{Builtin, builtin};
use crate::logging::warn_once;
use crate::ops::Queue;
use crate::plan::operators::{AttentionProblem, Purpose};
use crate::plan::{Geometry, Role};

const MOST_WARPS: u32 = 8;
/// Of queries and keys that are too wide to be held whole.
const PIECE_BYTES: u64 = 256;
const TURING: u32 = 75;
const AMPERE: u32 = 80;

fn kernel(dtype: DType, columns: u32, architecture: u32) -> Builtin {
    const NAME: &CStr = c"devbound_attend_tiles";
    let [for_ampere, for_turing] = match (dtype, columns) {
        (DType::Float16, 64) => [builtin!("tiles_f16_64.ptx", c""), builtin!("tiles_f16_64_turing.ptx", c"")],
        (DType::Float16, _) => [builtin!("tiles_f16_128.ptx", c""), builtin!("tiles_f16_128_turing.ptx", c"")],
        (DType::Bfloat16, 64) => [builtin!("tiles_bf16_64.ptx", c""), builtin!("tiles_bf16_64_turing.ptx", c"")],
        (DType::Bfloat16, _) => [builtin!("tiles_bf16_128.ptx", c""), builtin!("tiles_bf16_128_turing.ptx", c"")],
        (_, 64) => [builtin!("tiles_f32_64.ptx", c""), builtin!("tiles_f32_64_turing.ptx", c"")],
        (_, _) => [builtin!("tiles_f32_128.ptx", c""), builtin!("tiles_f32_128_turing.ptx", c"")],
    };
    Builtin { name: NAME, ..if architecture >= AMPERE { for_ampere } else { for_turing } }
}

impl Job {
    fn columns(&self) -> u32 {
        if self.value_width <= 64 { 64 } else { 128 }
    }

    fn keys_per_warp(&self) -> u32 {
        128 / self.element.size
    }

    /// As tiles.cu lays it out: queries, keys and values, and afterwards each warp's results.
    fn shared_bytes(&self, row_warps: u32, key_warps: u32) -> u64 {
        let (size, columns) = (u64::from(self.element.size), u64::from(self.columns()));
        let (rows, keys) = (u64::from(16 * row_warps), u64::from(key_warps * self.keys_per_warp()));
        let operands = (rows + keys) * (self.piece_bytes + 16) + keys * (columns * size + 16);
        operands.max(rows * u64::from(key_warps) * (columns + 8) * 4)
    }

    /// Fills in how the work is divided. `None` if the kernel cannot do it on this GPU.
    fn divide(&mut self, gpu: &Properties) -> Option<Geometry> {
        let group = (1..=self.heads_per_key)
            .rfind(|group| self.heads_per_key % group == 0 && self.heads_per_value % group == 0)?;
        let rows = u32::try_from(self.queries.checked_mul(group)?).ok()?;
        let groups = self.batch as u64 * (self.heads / group) as u64;
        let parts = (self.value_width as u32).div_ceil(self.columns());
        let row_blocks = |row_warps: u32| groups * u64::from(rows.div_ceil(16 * row_warps));
        let blocks = |row_warps| row_blocks(row_warps) * u64::from(parts);
        let (processors, most_shared) = (u64::from(gpu.multiprocessors), u64::from(gpu.max_shared_bytes));

        // More rows to a block share more of what it loads, as long as there are blocks to go round.
        let is_worth = |&warps: &u32| 8 * warps < rows && blocks(warps / 2) > processors;
        let choices = || [4, 2].into_iter().filter(is_worth).chain([1]);
        self.piece_bytes = (self.key_width as u64 * u64::from(self.element.size)).next_multiple_of(32);
        // Pieces cost a fetch of the queries for each tile of keys, which is better than a block with fewer rows.
        if self.shared_bytes(choices().next()?, 1) > most_shared {
            self.piece_bytes = self.piece_bytes.min(PIECE_BYTES);
        }
        let row_warps = choices().find(|&warps| self.shared_bytes(warps, 1) <= most_shared)?;
        let seen = self.keys.min((self.latest - self.earliest).saturating_add(self.queries.min(16 * row_warps as i32)));
        let tiles = (seen.max(1) as u32).div_ceil(self.keys_per_warp());
        let warps = if blocks(row_warps) > processors { MOST_WARPS / 2 } else { MOST_WARPS };
        let key_warps =
            (1..=(warps / row_warps).min(tiles)).rfind(|&warps| self.shared_bytes(row_warps, warps) <= most_shared)?;

        // A second kernel joins splits, which takes about as long as two turns of the first.
        let turns = tiles.div_ceil(key_warps);
        let splits = if turns > 3 { (processors / blocks(row_warps)).clamp(1, turns.into()) as u32 } else { 1 };
        let turns_per_split = turns.div_ceil(splits);
        (self.group, self.row_warps) = (group, row_warps as i32);
        self.splits = turns.div_ceil(turns_per_split) as i32;
        self.keys_per_split = (turns_per_split * key_warps * self.keys_per_warp()) as i32;
        Some(Geometry {
            grid: [
                i32::try_from(row_blocks(row_warps)).ok()? as u32,
                self.splits as u32,
                u16::try_from(parts).ok()?.into(),
            ],
            block: [32 * row_warps * key_warps, 1, 1],
            shared_bytes: self.shared_bytes(row_warps, key_warps) as u32,
        })
    }

    /// Queues the work, and says whether the kernel could take it. `problem` tells the passes what it does.
    pub fn attend_by_tiles(
        mut self,
        queue: &mut Queue,
        dtype: DType,
        problem: impl FnOnce() -> Option<AttentionProblem>,
    ) -> Result<bool> {
        let gpu = &queue.gpu.device.properties;
        let Some(geometry) = (gpu.architecture >= TURING && self.is_in_words()).then(|| self.divide(gpu)).flatten()
        else {
            return Ok(false);
        };
        if gpu.architecture < AMPERE && dtype != DType::Float16 && self.is_large() {
            warn_once!("attention in {dtype} is slow on sm_{}, whose tensor cores take only float16", gpu.architecture);
        }
        let kernel = kernel(dtype, self.columns(), gpu.architecture);
        let shape = [self.splits, self.batch, self.heads, self.queries, self.value_width + 4].map(i64::from);
        let partials = (self.splits > 1).then(|| queue.scratch(DType::Float32, &shape)).transpose()?;
        self.partials = partials.as_ref().map(|partials| partials.writes()).unwrap_or_default();
        let ready = queue.resources.builtins.ready(queue.gpu, kernel, geometry, &self)?;
        if let Some(problem) = problem().filter(|_| partials.is_none()) {
            let bias = problem.bias.is_some().then_some(Role::Bias);
            let roles = [Role::Query, Role::Key, Role::Value].into_iter().chain(bias).chain([Role::Out]);
            return queue.submit_as(ready, Purpose::Scores(problem.into()), roles).map(|()| true);
        }
        queue.submit(ready)?;
        if partials.is_some() {
            queue.launch_over(
                JOIN_SPLITS,
                (shape[1..4].iter().product::<i64>() * i64::from(self.value_width)) as usize,
                &self,
            )?;
        }
        Ok(true)
    }
}
