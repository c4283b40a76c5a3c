//! The shared library that AOTInductor compiles a model into, read without running it.

use std::collections::HashMap;
use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::{self, Dyn64, FileHeader64, ProgramHeader64, Sym64};
use object::pod::bytes_of_slice;
use object::read::StringTable;
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, SectionTable, Sym};

use super::limits::{MAX_LINKING_ENTRIES, MAX_SYMBOL_BYTES, MAX_TEXT_BYTES, Total, at_most, entries};
use super::reader::slice;
use super::{Error, Result, x86};

/// A symbol that the library expects another to define.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Import<'a> {
    pub name: &'a str,
    /// The library loads without it.
    pub weak: bool,
}

/// Bytes to write over a copy of the library. `offset + bytes.len()` is within the file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Edit {
    pub offset: usize,
    pub bytes: Vec<u8>,
}

pub struct Library<'a> {
    pub(super) bytes: &'a [u8],
    pub(super) segments: &'a [ProgramHeader64<LE>],
    pub(super) sections: SectionTable<'a, FileHeader64<LE>>,
    pub(super) strings: StringTable<'a>,
    /// The dynamic symbols, in the file's order.
    pub(super) symbols: Vec<(&'a str, &'a Sym64<LE>)>,
    /// The dynamic section's entries before its terminator.
    pub(super) dynamic: &'a [Dyn64<LE>],
    needed: Vec<&'a str>,
    constants: Option<Range<usize>>,
}

pub(super) fn corrupt(cause: impl std::fmt::Display) -> Error {
    malformed!("the model library is cut short or corrupt: {cause}")
}

/// The text at `offset` in a string table.
pub(super) fn name_at<'a>(strings: StringTable<'a>, offset: impl TryInto<u32>) -> Result<&'a str> {
    let bytes = offset.try_into().ok().and_then(|offset| strings.get(offset).ok());
    at_most(MAX_SYMBOL_BYTES, bytes.map_or(0, <[u8]>::len), "bytes in a symbol")?;
    bytes.and_then(|bytes| str::from_utf8(bytes).ok()).ok_or_else(|| corrupt("a name cannot be read"))
}

/// Shows `visit` the parts of a file that [`Library::parse`] reads, each before it is read here.
pub(crate) fn outline<E>(
    bytes: &[u8],
    mut visit: impl FnMut(&[u8]) -> std::result::Result<(), E>,
) -> std::result::Result<(), E> {
    visit(&bytes[..bytes.len().min(size_of::<FileHeader64<LE>>())])?;
    // Whatever is amiss here, parsing reports.
    let Ok(header) = FileHeader64::<LE>::parse(bytes) else { return Ok(()) };
    visit(header.program_headers(LE, bytes).map_or(&[], bytes_of_slice))?;
    let sections = header.section_headers(LE, bytes).unwrap_or_default();
    visit(bytes_of_slice(sections))?;
    let mut tables = sections.iter().filter(|section| section.sh_type(LE) != elf::SHT_PROGBITS);
    tables.try_for_each(|section| visit(section.data(LE, bytes).unwrap_or_default()))
}

impl<'a> Library<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        if bytes.starts_with(b"MZ") {
            return Err(unsupported!("the model library was built for Windows; export it for x86-64 Linux"));
        }
        let header = FileHeader64::<LE>::parse(bytes).map_err(corrupt)?;
        if header.e_machine(LE) != elf::EM_X86_64 || header.e_type(LE) != elf::ET_DYN {
            let machine = header.e_machine(LE);
            return Err(unsupported!(
                "the model library is not an x86-64 shared library (ELF machine {machine:?}); export it on x86-64 Linux"
            ));
        }
        let segments = header.program_headers(LE, bytes).map_err(corrupt)?;
        at_most(MAX_LINKING_ENTRIES, segments.len(), "segments")?;
        for segment in segments {
            // The loader maps these unchecked, and touching a page past the file's end raises SIGBUS.
            slice(bytes, segment.p_offset(LE), segment.p_filesz(LE), "a segment of the model library")?;
        }
        let sections = header.sections(LE, bytes).map_err(corrupt)?;
        let table = sections.symbols(LE, bytes, elf::SHT_DYNSYM).map_err(corrupt)?;
        entries(table.len(), "symbols")?;
        let strings = table.strings();
        let mut name_bytes = Total::new(MAX_TEXT_BYTES, "bytes of symbols");
        let symbols = table.iter().map(|symbol| {
            let name = name_at(strings, symbol.st_name(LE))?;
            name_bytes.add(name.len()).map(|()| (name, symbol))
        });

        let dynamic = segments.iter().find_map(|segment| segment.dynamic(LE, bytes).transpose());
        let dynamic = dynamic.ok_or_else(|| corrupt("it has no dynamic section"))?.map_err(corrupt)?;
        let end = dynamic.iter().position(|entry| entry.d_tag.get(LE) == elf::DT_NULL);
        let dynamic = &dynamic[..end.ok_or_else(|| corrupt("its dynamic section has no end"))?];
        at_most(MAX_LINKING_ENTRIES, dynamic.len(), "dynamic entries")?;
        let needed = dynamic.iter().filter(|entry| entry.d_tag.get(LE) == elf::DT_NEEDED);
        let needed = needed.map(|entry| name_at(strings, entry.d_val.get(LE))).collect::<Result<_>>()?;

        // We edit the table that the section headers show, so it must be the one that the loader uses.
        let table_address = sections.section(table.section()).map_err(corrupt)?.sh_addr(LE);
        if !dynamic.iter().any(|entry| (entry.d_tag.get(LE), entry.d_val.get(LE)) == (elf::DT_SYMTAB, table_address)) {
            return Err(corrupt("its section headers do not show its symbol table"));
        }
        let symbols = symbols.collect::<Result<_>>()?;
        let library = Self { bytes, segments, sections, strings, symbols, dynamic, needed, constants: None };
        if library.embedded_kernels().iter().map(|(_, kernel)| kernel.len()).sum::<usize>() > bytes.len() {
            return Err(corrupt("its kernels overlap"));
        }
        Ok(Self { constants: library.find_constants(), ..library })
    }

    pub fn imports(&self) -> Vec<Import<'a>> {
        let undefined = self.symbols.iter().filter(|(name, symbol)| is_import(name, symbol));
        undefined.map(|&(name, symbol)| Import { name, weak: symbol.is_weak() }).collect()
    }

    /// Whether it finds its weights by mapping its own file.
    pub fn maps_itself(&self) -> bool {
        self.imports().iter().any(|import| import.name == "dladdr")
    }

    /// Whether no load can succeed without AVX-512. A file's notes do not tell, since `-march=native` brings that in
    /// whatever they say, and code that is never run does no harm. So this reads the start of what every load runs.
    pub(crate) fn surely_needs_avx512(&self) -> bool {
        const CONTAINER_CONSTRUCTOR: &str = "_ZN5torch12aot_inductor25AOTInductorModelContainerC2EmRKNSt7__cxx1112\
            basic_stringIcSt11char_traitsIcESaIcEEERKSt8optionalIS7_E";
        let code = |(_, symbol): &(_, &Sym64<LE>)| {
            self.file_range(symbol.st_value(LE), symbol.st_value(LE).checked_add(symbol.st_size(LE))?)
        };
        let range = self.symbols.iter().find(|(name, _)| *name == CONTAINER_CONSTRUCTOR).and_then(code);
        range.is_some_and(|range| x86::starts_with_avx512(&self.bytes[range]))
    }

    /// The libraries that it asks the loader for.
    pub fn needed(&self) -> Vec<&'a str> {
        self.needed.clone()
    }

    /// The kernel images linked into it, sorted by name.
    pub fn embedded_kernels(&self) -> Vec<(&'a str, &'a [u8])> {
        let marks = |suffix: &'static str| {
            self.definitions().filter_map(move |(name, at)| Some((name.strip_prefix("__")?.strip_suffix(suffix)?, at)))
        };
        let ends: HashMap<&str, u64> = marks("_end").collect();
        let mut kernels: Vec<_> = marks("_start")
            .filter_map(|(name, start)| Some((name, &self.bytes[self.file_range(start, *ends.get(name)?)?])))
            .collect();
        kernels.sort_by_key(|&(name, _)| name);
        kernels
    }

    /// The kernel images linked into it, and then those of the `files` that came with it.
    pub fn kernel_images(&self, files: &[(String, &'a [u8])]) -> impl Iterator<Item = &'a [u8]> {
        self.embedded_kernels().into_iter().map(|(_, bytes)| bytes).chain(files.iter().map(|(_, bytes)| *bytes))
    }

    /// Where in the file the weights linked into it lie.
    pub fn constants_range(&self) -> Option<Range<usize>> {
        self.constants.clone()
    }

    fn find_constants(&self) -> Option<Range<usize>> {
        let address = |wanted| self.definitions().find(|&(name, _)| name == wanted).map(|(_, address)| address);
        self.file_range(address("_binary_constants_bin_start")?, address("_binary_constants_bin_end")?)
    }

    /// The parts of the file that the loader maps.
    pub fn loaded_ranges(&self) -> impl Iterator<Item = Range<usize>> {
        let loaded = self.segments.iter().filter(|segment| segment.p_type(LE) == elf::PT_LOAD);
        loaded.map(|segment| segment.file_range(LE)).map(|(start, bytes)| start as usize..(start + bytes) as usize)
    }

    /// Those parts, without the weights.
    pub(crate) fn code_ranges(&self) -> impl Iterator<Item = Range<usize>> {
        let weights = self.constants_range().unwrap_or_default();
        let around =
            move |all: Range<usize>| [all.start..all.end.min(weights.start), all.start.max(weights.end)..all.end];
        self.loaded_ranges().flat_map(around).filter(|range| !range.is_empty())
    }

    /// The size of the weights linked into it, or of its note of appended ones.
    pub(crate) fn weight_bytes(&self) -> usize {
        // One with no weights has a byte in their place.
        self.constants_range().map(|range| range.len()).filter(|&bytes| bytes > 1).unwrap_or(0)
    }

    pub(crate) fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    pub(crate) fn defines(&self, symbol: &str) -> bool {
        self.definitions().any(|(name, _)| name == symbol)
    }

    /// The bytes after the last loaded part, which is where very large weights are.
    pub fn appended_bytes(&self) -> usize {
        self.bytes.len() - self.loaded_ranges().map(|range| range.end).max().unwrap_or(0)
    }

    fn definitions(&self) -> impl Iterator<Item = (&'a str, u64)> {
        let defined = self.symbols.iter().filter(|(_, symbol)| !symbol.is_undefined(LE));
        defined.map(|&(name, symbol)| (name, symbol.st_value(LE)))
    }

    /// The part of the file that is loaded at the addresses `start..end`.
    fn file_range(&self, start: u64, end: u64) -> Option<Range<usize>> {
        self.segments.iter().filter(|segment| segment.p_type(LE) == elf::PT_LOAD).find_map(|segment| {
            let (base, offset) = (segment.p_vaddr(LE), segment.p_offset(LE));
            (base <= start && start <= end && end - base <= segment.p_filesz(LE))
                .then(|| (offset + (start - base)) as usize..(offset + (end - base)) as usize)
        })
    }
}

fn is_import(name: &str, symbol: &Sym64<LE>) -> bool {
    symbol.is_undefined(LE) && !name.is_empty()
}
