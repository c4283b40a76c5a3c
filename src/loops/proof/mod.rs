//! Proves that a launch stays inside its tensors, or finds a point of its domain at which it does not.
//!
//! Only such a point makes a fault. What is neither proved nor refuted is left in doubt.

mod conditions;
mod search;

use std::ops::Range;

use index_vec::{IndexSlice, IndexVec};

use self::conditions::Conditions;
use self::search::{Outcome, Search};
use super::sized::{Interval, Sized};
use super::{Access, Kernel, Op, Origin, ParameterId, ValueId};
use crate::format::DType;

/// The most points that a loop along a reduced axis takes in one round.
const LARGEST_ROUND: i64 = 1 << 16;
/// Inductor leaves out an axis's mask only for lengths that are a multiple of at least this.
const LEAST_UNMASKED: i64 = 1 << 10;

/// What a launch passes for a parameter.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Given {
    Number(i64),
    /// The offsets from the pointer at which its memory has elements.
    Tensor(Range<i64>),
}

/// Which elements a launch may touch through a pointer.
#[derive(Clone, Debug, PartialEq)]
pub enum Reach {
    Nothing,
    Offsets(Range<i64>),
    Anywhere,
}

#[derive(Clone, Debug)]
pub struct Proof {
    pub reaches: IndexVec<ParameterId, Reach>,
    /// What is not proved, as a predicate. An access that follows the data is left to the kernel's own checks.
    pub doubt: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    Outside {
        tensor: ParameterId,
        offset: i64,
        writes: bool,
    },
    /// An index does not fit in 32 bits.
    Overflow {
        index: i64,
    },
    /// The kernel was compiled for lengths or arguments that are a multiple of something.
    NotMultiple {
        number: i64,
        of: i64,
    },
    TooLong {
        length: i64,
        most: i64,
    },
}

impl Reach {
    fn add(&mut self, offsets: Interval) {
        let new = offsets.low as i64..offsets.high as i64 + 1;
        match self {
            _ if offsets.is_empty() => {}
            Self::Nothing => *self = Self::Offsets(new),
            Self::Offsets(known) => *known = known.start.min(new.start)..known.end.max(new.end),
            Self::Anywhere => {}
        }
    }
}

fn numbers(given: &IndexSlice<ParameterId, [Given]>) -> IndexVec<ParameterId, i64> {
    given.iter().map(|it| if let Given::Number(number) = it { *number } else { 0 }).collect()
}

pub fn prove(kernel: &Kernel, given: &IndexSlice<ParameterId, [Given]>) -> Result<Proof, Fault> {
    let numbers = numbers(given);
    let sized = Sized::addressing(kernel, &numbers);
    check_assumptions(&sized, &numbers)?;
    let reach = |escapes| if escapes { Reach::Anywhere } else { Reach::Nothing };
    let reaches = kernel.parameters.iter().map(|parameter| reach(parameter.escapes)).collect();
    let mut prover =
        Prover { search: Search::new(&sized), proof: Proof { reaches, doubt: kernel.obstacle_to_proof() } };
    for &id in &kernel.addressing {
        let value = &kernel.values[id];
        match value.op.access() {
            _ if sized.is_empty_along(value.axes) => {}
            Some(access) if let Given::Tensor(memory) = &given[access.tensor] => prover.access(id, access, memory)?,
            None if value.origin == Origin::Index && value.dtype == DType::Int32 => prover.index(id)?,
            _ => {}
        }
    }
    Ok(prover.proof)
}

/// What the compiler took for granted about the sizes, where the domain and the blocks would otherwise differ.
fn check_assumptions(sized: &Sized, numbers: &IndexSlice<ParameterId, [i64]>) -> Result<(), Fault> {
    let kernel = sized.kernel;
    let multiple = |number: i64, of| if number % of == 0 { Ok(()) } else { Err(Fault::NotMultiple { number, of }) };
    for (parameter, &number) in kernel.parameters.iter().zip(numbers) {
        multiple(number, parameter.multiple_of)?;
    }
    for (axis, &length) in kernel.axes.iter().zip(&sized.lengths) {
        let stated = &kernel.values[axis.length];
        if let Op::Argument(count) = stated.op
            && numbers[count] < 0
        {
            return Err(Fault::Overflow { index: (numbers[count] as u32).into() });
        }
        let most = match (axis.is_one_block, axis.block) {
            _ if matches!(stated.op, Op::Integer(_)) => continue,
            (true, Some(block)) => block,
            // The loop's counter would wrap around after the last round.
            _ if axis.is_reduced && stated.dtype == DType::Int32 => (1 << 31) - LARGEST_ROUND,
            _ => i64::MAX,
        };
        if length > most {
            return Err(Fault::TooLong { length, most });
        }
        if !axis.is_masked {
            multiple(length, axis.block.unwrap_or(LEAST_UNMASKED))?;
        }
    }
    Ok(())
}

struct Prover<'s, 'k> {
    search: Search<'s, 'k>,
    proof: Proof,
}

impl Prover<'_, '_> {
    fn index(&mut self, id: ValueId) -> Result<(), Fault> {
        let sum = &self.search.sized.sums[id];
        let limits = Interval::of_type(DType::Int32);
        if self.search.sized.over_all(sum).is_within(limits) {
            return Ok(());
        }
        match self.search.within(sum, limits, &Conditions::default(), true) {
            Outcome::Within(_) => {}
            Outcome::Beyond(index) => return Err(Fault::Overflow { index: index as i64 }),
            Outcome::Unknown => _ = self.proof.doubt.get_or_insert_with(|| "has an index that may overflow".into()),
        }
        Ok(())
    }

    fn access(&mut self, id: ValueId, access: &Access, memory: &Range<i64>) -> Result<(), Fault> {
        let sized = self.search.sized;
        let (kernel, tensor, sum) = (sized.kernel, access.tensor, &sized.sums[access.offset]);
        // Beyond its type's range, the offset is no longer its sum.
        let in_type = Interval::of_type(kernel.values[access.offset].dtype);
        let limits = Interval::new(memory.start as f64, (memory.end - 1) as f64).and(in_type);
        let follows_data = kernel.follows_data(access);
        let outcome = match sized.over_all(sum) {
            offsets if offsets.is_within(limits) => Outcome::Within(offsets),
            _ => self.search.within(sum, limits, &Conditions::of(sized, access), !follows_data),
        };
        match outcome {
            Outcome::Within(offsets) => self.proof.reaches[tensor].add(offsets),
            Outcome::Beyond(offset) if Interval::point(offset).is_within(in_type) => {
                return Err(Fault::Outside { tensor, offset: offset as i64, writes: kernel.values[id].op.writes() });
            }
            _ => {
                self.proof.reaches[tensor] = Reach::Anywhere;
                let is_masked_by_data = access.mask.is_some_and(|mask| kernel.values[mask].origin == Origin::Data);
                if !follows_data && !is_masked_by_data {
                    let name = &kernel.parameters[tensor].name;
                    self.proof
                        .doubt
                        .get_or_insert_with(|| format!("has an access to {name} that could not be bounded"));
                }
            }
        }
        Ok(())
    }
}
