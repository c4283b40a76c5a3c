//! ExecuTorch's `.pte` file, as `program.fbs` describes it.

use std::collections::HashMap;

use super::flatbuffer::{Table, identifier, item};
use super::limits::{MAX_ENTRIES, MAX_METHODS, MAX_TEXT_BYTES, Total, at_most};
pub use super::method::{Method, Source};
use super::reader::Reader;
use super::{Result, constant_method, method, segments};

const IDENTIFIER: &[u8] = b"ET12";
const SEGMENT_BASE_OFFSET: u64 = 24;

const PROGRAM_PLANS: usize = 1;
const PROGRAM_INLINE_DATA: usize = 3;
const PROGRAM_SEGMENTS: usize = 4;
const PROGRAM_NAMED_DATA: usize = 7;
const PLAN_NAME: usize = 0;
const PLAN_NESTING: usize = 1;
const NESTING_INPUTS: usize = 0;
const NESTING_OUTPUTS: usize = 1;
const REFERENCE_LOCATION: usize = 0;
const REFERENCE_INDEX: usize = 1;
const INLINE_BYTES: usize = 0;

/// Whether the bytes start as an ExecuTorch program of any version does.
pub fn is_pte(bytes: &[u8]) -> bool {
    matches!(identifier(bytes), Some([b'E', b'T', b'0'..=b'9', b'0'..=b'9']))
}

fn segment_base(bytes: &[u8]) -> Result<u64> {
    let has_segments = bytes.get(8..10) == Some(b"eh");
    if has_segments { Reader::new(bytes, "the .pte header").at(SEGMENT_BASE_OFFSET).read() } else { Ok(0) }
}

/// The part of a file that [`Pte::parse`] and [`Pte::method`] read. Only its header is read here.
pub(crate) fn index(bytes: &[u8]) -> &[u8] {
    segments::before(bytes, segment_base(bytes))
}

pub struct Pte<'a> {
    plans: Vec<(&'a str, Table<'a>)>,
    inline_data: Vec<Table<'a>>,
    segments: Vec<&'a [u8]>,
    named_data: HashMap<&'a str, &'a [u8]>,
}

impl<'a> Pte<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        match identifier(bytes) {
            Some(IDENTIFIER) => {}
            Some(other) if is_pte(bytes) => {
                let version = other.escape_ascii();
                return Err(unsupported!("the program has format {version}, and only ET12 can be read"));
            }
            _ => return Err(malformed!("this is not an ExecuTorch .pte program: it lacks the ET12 mark")),
        }
        let base = segment_base(bytes)?;
        let program = Table::root(bytes, "the .pte program")?;
        let segments = segments::locate(bytes, base, &program.tables(PROGRAM_SEGMENTS, "segments")?)?;
        at_most(MAX_METHODS, program.length(PROGRAM_PLANS)?, "methods")?;
        let plans = program.tables(PROGRAM_PLANS, "methods")?;
        let program = Self {
            plans: plans.into_iter().map(|plan| Ok((plan.string(PLAN_NAME)?, plan))).collect::<Result<_>>()?,
            inline_data: program.tables(PROGRAM_INLINE_DATA, "delegate payloads")?,
            named_data: segments::by_key(&segments, &program.tables(PROGRAM_NAMED_DATA, "named blobs")?)?,
            segments,
        };
        program.check_totals(bytes.len()).map(|()| program)
    }

    /// Bounds the work of going through all methods. Whatever cannot be read here is reported when its method is.
    fn check_totals(&self, file_bytes: usize) -> Result<()> {
        let mut listed = Total::new(4 * MAX_ENTRIES, "entries in its methods");
        let mut constants = Total::new(MAX_TEXT_BYTES, "bytes of constants");
        for &(_, plan) in &self.plans {
            listed.add(method::entry_count(plan))?;
        }
        for &(_, plan) in self.plans.iter().filter(|(_, plan)| constant_method::is_constant(*plan)) {
            constants.add(constant_method::text_bytes(plan))?;
        }
        let mut payloads = Total::new(file_bytes + MAX_TEXT_BYTES, "bytes of delegate payloads");
        self.payloads().try_for_each(|(_, payload)| payloads.add(payload.len()))
    }

    pub fn method_names(&self) -> Vec<&'a str> {
        self.plans.iter().map(|&(name, _)| name).collect()
    }

    pub fn named_data(&self, key: &str) -> Option<&'a [u8]> {
        self.named_data.get(key).copied()
    }

    /// The method called `name`, which must be only copies and one call of the CUDA delegate.
    pub fn method(&self, name: &str) -> Result<Method<'a>> {
        let Some(&(_, plan)) = self.plans.iter().find(|&&(candidate, _)| candidate == name) else {
            return Err(unsupported!("the program has no method {name:?}; name one of {:?}", self.method_names()));
        };
        method::read(name, plan, |reference| self.delegate_data(reference))
    }

    /// The methods that compute something, as opposed to those that only state a constant.
    pub(crate) fn computing_methods(&self) -> Vec<&'a str> {
        self.plans.iter().filter(|(_, plan)| !constant_method::is_constant(*plan)).map(|&(name, _)| name).collect()
    }

    /// What those others state, as text.
    pub(crate) fn constants(&self) -> impl Iterator<Item = (&'a str, String)> {
        let constant = self.plans.iter().filter(|(_, plan)| constant_method::is_constant(*plan));
        constant.filter_map(|&(name, plan)| Some((name, constant_method::text(plan)?)))
    }

    /// How a method's inputs and outputs are [nested](super::nesting).
    pub(crate) fn nesting(&self, name: &str) -> Option<[&'a str; 2]> {
        let (_, plan) = self.plans.iter().find(|&&(candidate, _)| candidate == name)?;
        let nesting = plan.table(PLAN_NESTING, "the method's nesting").ok()?;
        Some([nesting.string(NESTING_INPUTS).ok()?, nesting.string(NESTING_OUTPUTS).ok()?])
    }

    /// That of every delegate that can be read, with its method's name, whether devbound can run the method or not.
    pub(crate) fn payloads(&self) -> impl Iterator<Item = (&'a str, &'a [u8])> {
        self.plans.iter().flat_map(move |&(name, plan)| {
            let delegates = plan.tables(method::PLAN_DELEGATES, "delegates").unwrap_or_default().into_iter();
            let references = delegates.filter_map(|it| it.table(method::DELEGATE_DATA, "a payload").ok());
            references.filter_map(move |reference| Some((name, self.delegate_data(reference).ok()?)))
        })
    }

    pub(crate) fn all_named_data(&self) -> impl Iterator<Item = (&'a str, &'a [u8])> {
        self.named_data.iter().map(|(&key, &bytes)| (key, bytes))
    }

    fn delegate_data(&self, reference: Table<'a>) -> Result<&'a [u8]> {
        let index = reference.scalar::<u32>(REFERENCE_INDEX)?;
        match reference.scalar::<u8>(REFERENCE_LOCATION)? {
            0 => item(&self.inline_data, index, "delegate payload")?.bytes(INLINE_BYTES),
            1 => item(&self.segments, index, "segment"),
            other => Err(malformed!("the program is corrupt: a delegate payload has the unknown location {other}")),
        }
    }
}
