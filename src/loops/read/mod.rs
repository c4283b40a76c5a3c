//! Reads the Triton source that a package's wrapper has in a comment for each kernel.

mod arithmetic;
mod calls;
mod descriptors;
mod memory;
mod reductions;
mod statements;
mod symbols;
mod syntax;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use memchr::memmem;

pub use self::memory::plain_message;
use self::statements::Reader;
use self::syntax::{Expression, Parser};
use super::Kernel;

/// The error says why a kernel stays opaque, as a predicate.
pub type Reading<T> = Result<T, String>;

const OPENING: &str = "async_compile.triton('";
/// A longer kernel stays opaque, so that a load stays quick.
const MOST_BYTES: usize = 1 << 20;
/// The ways of launching in which each point of the domain is in exactly one block.
const PLAIN_GRIDS: [&str; 5] = ["Grid1D", "Grid2D", "Grid3D", "Grid2DWithYZOverflow", "SplitScanGrid"];

/// The kernels of one wrapper. Each is read by whichever thread asks first.
#[derive(Default)]
pub struct Sources {
    /// The source of each, with the code that launches it.
    text: String,
    kernels: BTreeMap<String, Source>,
}

struct Source {
    place: Range<usize>,
    read: OnceLock<Reading<Arc<Kernel>>>,
}

fn after<'t>(text: &'t str, mark: &str) -> Option<&'t str> {
    memmem::find(text.as_bytes(), mark.as_bytes()).map(|at| &text[at + mark.len()..])
}

fn before<'t>(text: &'t str, mark: &str) -> Option<&'t str> {
    memmem::find(text.as_bytes(), mark.as_bytes()).map(|at| &text[..at])
}

impl Sources {
    pub fn in_wrapper(wrapper: &str) -> Self {
        let mut sources = Self::default();
        let mut rest = wrapper;
        while let Some(found) = after(rest, OPENING) {
            let text = before(found, "\n}").unwrap_or(found);
            rest = &found[text.len()..];
            let name = text.split('\'').next().unwrap_or_default();
            let start = sources.text.len();
            sources.text.push_str(text);
            let source = Source { place: start..sources.text.len(), read: OnceLock::new() };
            let clash = |other: &mut Source| other.read = Err("has the name of another kernel".to_owned()).into();
            sources.kernels.entry(name.into()).and_modify(clash).or_insert(source);
        }
        sources
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.kernels.keys().map(String::as_str)
    }

    /// The kernel that has this name in its image.
    pub fn kernel(&self, name: &str) -> Result<&Arc<Kernel>, &str> {
        let source = self.kernels.get(name).ok_or("has no Triton source in the file")?;
        source
            .read
            .get_or_init(|| read(name, &self.text[source.place.clone()]).map(Arc::new))
            .as_ref()
            .map_err(|why| &**why)
    }

    /// The kernel's source as it stands, with the code that launches it.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.kernels.get(name).map(|source| &self.text[source.place.clone()])
    }
}

/// What the text around a kernel's body says of it.
struct Header<'s> {
    /// Inductor's `triton_meta`.
    facts: Expression<'s>,
    /// The pointers that the wrapper passes as tensor-memory descriptors.
    descriptors: Expression<'s>,
    moves_tiles: bool,
    /// The C++ that launches it.
    launcher: &'s str,
}

impl Header<'_> {
    /// The block size along an axis, from a grid's size such as `(xnumel + (128 - 1)) / (128)`.
    fn block(&self, axis: &str) -> Option<i64> {
        if after(self.launcher, &format!(" = {axis}numel;")).is_some() {
            return Some(1);
        }
        before(after(self.launcher, &format!("(({axis}numel + ("))?, " - 1))")?.parse().ok().filter(|&size| size > 0)
    }
}

fn read(name: &str, text: &str) -> Reading<Kernel> {
    const UNKNOWN: &str = "has a source of an unknown form";
    if text.len() > MOST_BYTES {
        return Err("has a source of over 1 MiB".into());
    }
    let decorated = after(text, "@triton_heuristics.").ok_or(UNKNOWN)?;
    match before(decorated, "(").ok_or(UNKNOWN)? {
        "pointwise" | "reduction" | "persistent_reduction" | "split_scan" => {}
        "template" => return Err("is one of Inductor's templates".into()),
        "user_autotune" => return Err("is the model's own".into()),
        other => return Err(format!("is of the kind {other:?}")),
    }
    let grid = after(decorated, "'grid_type': '").and_then(|rest| before(rest, "'")).unwrap_or(PLAIN_GRIDS[0]);
    if !PLAIN_GRIDS.contains(&grid) {
        return Err(format!("is launched with a {grid}"));
    }
    let facts = Parser::new(after(decorated, "triton_meta=").ok_or(UNKNOWN)?).expression()?;
    let function = after(decorated, &format!("def {name}(")).ok_or(UNKNOWN)?;
    let code = before(function, "'''").ok_or(UNKNOWN)?;
    let body = Parser::new(after(code, "\n").ok_or(UNKNOWN)?).block()?;

    let described = after(decorated, "'host_tma_descriptor_args': ");
    let descriptors = Parser::new(described.unwrap_or("{}")).expression()?;
    let moves_tiles = !descriptors.entries().is_empty() || after(code, "make_tensor_descriptor").is_some();
    let header = Header { facts, descriptors, moves_tiles, launcher: &function[code.len()..] };
    let mut reader = Reader::new(&header)?;
    reader.run(&body)?;
    Ok(Kernel { name: name.into(), ..reader.finish()? })
}
