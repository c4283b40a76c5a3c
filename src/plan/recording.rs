//! The steps of a dry run, and how they become a [`Plan`].

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use super::packing::{Need, Peak, pack};
use super::{Access, Argument, Base, Plan, Resources, Step};
use crate::device::{Gpu, Label};
use crate::error::Result;
use crate::logging::log_line;
use crate::memory::{GRANULE, Layout, StridedCopy};

#[derive(Default)]
pub struct Recording {
    /// The size of each buffer.
    buffers: Vec<usize>,
    pub steps: Vec<Step>,
}

impl Recording {
    /// Returns the new buffer's stand-in pointer.
    pub fn add_buffer(&mut self, bytes: usize) -> Result<usize> {
        let pointer = Base::Buffer(self.buffers.len()).pointer(bytes)?;
        self.buffers.push(bytes);
        Ok(pointer)
    }

    pub fn enlarge(&mut self, buffer: usize, bytes: usize) {
        self.buffers[buffer] = self.buffers[buffer].max(bytes);
    }

    pub fn buffer_count(&self) -> usize {
        self.buffers.len()
    }

    /// Equal for two runs that do the same, whatever the sizes of their first `input_count` buffers.
    pub fn fingerprint(&self, input_count: usize) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.buffers[input_count..].hash(&mut hasher);
        self.steps.iter().for_each(|step| step.fingerprint(&mut hasher));
        hasher.finish()
    }

    /// The weights that a step may write, and how sure that is.
    pub fn written_weights(&self) -> Vec<(usize, Access)> {
        let mut written = BTreeMap::new();
        for operand in self.steps.iter().flat_map(|step| &step.operands) {
            if let (Base::Weight(weight), Access::Unknown | Access::Write) = (operand.address.base, operand.access) {
                let access = written.entry(weight).or_insert(operand.access);
                *access = operand.access.max(*access);
            }
        }
        written.into_iter().collect()
    }

    /// `arguments` are the inputs and then the outputs, each filling a buffer of its own.
    pub fn finish(
        mut self,
        gpu: &Gpu,
        resources: &Resources,
        program: &str,
        mut arguments: Vec<(usize, Layout)>,
        input_count: usize,
    ) -> Result<Plan> {
        for (index, (buffer, layout)) in arguments.iter_mut().enumerate() {
            *buffer = self.shield(gpu, resources, *buffer, layout, index < input_count)?;
        }

        // Step `n` runs at time `n + 1`. Inputs arrive at 0 and results leave at `end`.
        let end = self.steps.len() + 1;
        let mut needs: Vec<Need> = self.buffers.iter().map(|&bytes| Need { bytes, live: None }).collect();
        let mut touch = |buffer: usize, time: usize| {
            let live = needs[buffer].live.take().unwrap_or(time..=time);
            needs[buffer].live = Some(time.min(*live.start())..=time.max(*live.end()));
        };
        for (index, step) in self.steps.iter().enumerate() {
            for operand in &step.operands {
                if let Base::Buffer(buffer) = operand.address.base {
                    touch(buffer, index + 1);
                }
            }
        }

        // The staging memory starts with the flag that says a call is done.
        let mut staging_bytes = GRANULE;
        let mut describe = |(index, (buffer, layout)): (usize, (usize, Layout))| {
            let (steps, access) = self.uses_of(buffer);
            if index < input_count {
                touch(buffer, 0);
            }
            if index >= input_count || access != Access::Read {
                touch(buffer, end);
            }
            let (bytes, staging_offset) = (layout.span_bytes(), staging_bytes);
            staging_bytes += bytes.next_multiple_of(GRANULE);
            Argument { buffer, is_row_major: layout.is_row_major(), layout, bytes, access, steps, staging_offset }
        };
        let arguments = arguments.into_iter().enumerate().map(&mut describe).collect();
        let (offsets, scratch_bytes) = pack(&needs);
        log_line!(
            Debug,
            "program {program} has a new plan, with {scratch_bytes} bytes of scratch for {} live at once",
            Peak(&needs)
        );
        Ok(Plan {
            label: label(program, &self.steps),
            written_weights: self.written_weights(),
            steps: self.steps,
            arguments,
            input_count,
            offsets,
            scratch_bytes,
            staging_bytes,
        })
    }

    fn uses_of(&self, buffer: usize) -> (Vec<usize>, Access) {
        let access_in = |step: &Step| {
            let operands = step.operands.iter().filter(|operand| operand.address.base == Base::Buffer(buffer));
            operands.map(|operand| operand.access).max()
        };
        let (steps, accesses): (Vec<_>, Vec<_>) =
            self.steps.iter().enumerate().filter_map(|(index, step)| Some((index, access_in(step)?))).unzip();
        (steps, accesses.into_iter().max().unwrap_or(Access::Read))
    }

    /// Returns a buffer for an argument that only kernels touch, with copies to and from the original if needed.
    fn shield(
        &mut self,
        gpu: &Gpu,
        resources: &Resources,
        buffer: usize,
        layout: &Layout,
        is_input: bool,
    ) -> Result<usize> {
        let (steps, access) = self.uses_of(buffer);
        if layout.is_empty() || steps.iter().all(|&step| self.steps[step].can_be_updated()) {
            return Ok(buffer);
        }
        let (inner, outer) = (Base::Buffer(buffer).pointer(0)?, self.add_buffer(layout.span_bytes())?);
        let whole = StridedCopy::new(layout, layout);
        let copy = |to, from| resources.builtins.strided_copy(gpu, to, from, &whole).map(Step::builtin);
        if is_input {
            self.steps.insert(0, copy(inner, outer)?);
        }
        if !is_input || access != Access::Read {
            let mut step = copy(outer, inner)?;
            step.operands.iter_mut().for_each(|operand| operand.access = operand.access.min(access));
            self.steps.push(step);
        }
        Ok(self.buffers.len() - 1)
    }
}

fn label(program: &str, steps: &[Step]) -> Label {
    const SHOWN: usize = 24;
    let mut names: Vec<&str> = Vec::new();
    for name in steps.iter().map(Step::name) {
        if names.len() <= SHOWN && !names.contains(&name) {
            names.push(name);
        }
    }
    if let Some(beyond) = names.get_mut(SHOWN) {
        *beyond = "and more";
    }
    format!("program {program} (kernels {})", names.join(", ")).into()
}
