//! Kernel images: PTX, cubins and fatbins.
//!
//! The driver's load calls take no length, so an image is passed on only once all that it points to lies inside it.

use std::borrow::Cow;

use object::LittleEndian as LE;
use object::elf::{EM_CUDA, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};

use super::limits::Total;
use super::reader::{Reader, slice};
use super::{Architecture, Result, lossy};

const ELF_MAGIC: &[u8] = b"\x7fELF";
const FATBIN_MAGIC: &[u8] = &0xba55_ed50_u32.to_le_bytes();

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Ptx,
    Cubin,
    Fatbin,
}

#[derive(Clone, Debug)]
pub struct Image<'a> {
    pub kind: Kind,
    /// Fit for `cuModuleLoadData`. PTX has no byte-order mark or carriage returns, and ends with a NUL.
    pub bytes: Cow<'a, [u8]>,
    pub architectures: Vec<Architecture>,
}

impl Image<'_> {
    /// Whether a GPU of that architecture can take it as it is.
    pub fn runs_on(&self, architecture: u32) -> bool {
        self.architectures.iter().any(|built_for| built_for.runs_on(architecture))
    }
}

pub fn parse(bytes: &[u8]) -> Result<Image<'_>> {
    if bytes.starts_with(ELF_MAGIC) {
        Ok(Image { kind: Kind::Cubin, bytes: bytes.into(), architectures: vec![cubin_architecture(bytes)?] })
    } else if bytes.starts_with(FATBIN_MAGIC) {
        Ok(Image {
            kind: Kind::Fatbin,
            bytes: bytes.into(),
            architectures: fatbin_entries(bytes)?.iter().map(|&(built_for, _)| built_for).collect(),
        })
    } else {
        parse_ptx(bytes)
    }
}

fn parse_ptx(bytes: &[u8]) -> Result<Image<'static>> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let (text, after) = bytes.split_at(memchr::memchr(0, bytes).unwrap_or(bytes.len()));
    let source = lossy(text);
    let header = ptx::Header::parse(&source).map_err(|error| {
        malformed!("the image is not a cubin, a fatbin, or PTX (which starts with .version and .target): {error}")
    })?;
    if after.iter().any(|&byte| byte != 0) {
        return Err(malformed!("the PTX is corrupt: it goes on after a NUL at offset {}", text.len()));
    }
    let target = target_of(&header).ok_or_else(|| malformed!("the .target of the PTX names no architecture"))?;
    let mut cleaned = [text, &[0]].concat();
    if text.contains(&b'\r') {
        cleaned.retain(|&byte| byte != b'\r');
    }
    Ok(Image { kind: Kind::Ptx, bytes: Cow::Owned(cleaned), architectures: vec![target] })
}

pub fn target_of(header: &ptx::Header) -> Option<Architecture> {
    header.target.iter().find_map(|word| ptx_target(word))
}

fn ptx_target(word: &str) -> Option<Architecture> {
    let name = word.strip_prefix("sm_").or_else(|| word.strip_prefix("compute_"))?;
    let digits = name.strip_suffix(['a', 'f']).unwrap_or(name);
    Some(Architecture { sm: digits.parse().ok()?, suffix: name[digits.len()..].chars().next(), is_ptx: true })
}

fn cubin_architecture(bytes: &[u8]) -> Result<Architecture> {
    const FLAGS_OFFSET: u64 = 48;
    let corrupt = |error: object::Error| malformed!("the cubin is cut short or corrupt: {error}");
    let header = FileHeader64::<LE>::parse(bytes).map_err(corrupt)?;
    if header.e_machine(LE) != EM_CUDA {
        return Err(malformed!("the image is an ELF file for a CPU, not a cubin; extract its kernels with cuobjdump"));
    }
    for segment in header.program_headers(LE, bytes).map_err(corrupt)? {
        slice(bytes, segment.p_offset(LE), segment.p_filesz(LE), "a segment of the cubin")?;
    }
    let sections = header.sections(LE, bytes).map_err(corrupt)?;
    let mut compatibility = &bytes[..0];
    // Names may share their ends, but none of the tools makes much of that.
    let mut name_bytes = Total::new(16 * bytes.len(), "bytes of section names");
    for section in sections.iter() {
        let name = sections.section_name(LE, section).map_err(corrupt)?;
        name_bytes.add(name.len())?;
        // Relocatable cubins give these a type of their own, though like NOBITS they take no room in the file.
        let is_unstored = name.starts_with(b".nv.shared") || name.starts_with(b".nv.local") || name == b".nv.global";
        let data = if is_unstored { &[] } else { section.data(LE, bytes).map_err(corrupt)? };
        if name == b".nv.compat" {
            compatibility = data;
        }
    }
    let flags = Reader::new(bytes, "the cubin").at(FLAGS_OFFSET).read::<u32>()?;
    let (sm, is_specific) = match header.e_ident.abi_version {
        ..8 => (flags & 0xff, flags & 0x800 != 0),
        8.. => (flags >> 8 & 0xff, flags & 0x8 != 0 || is_marked_specific(compatibility)?),
    };
    Ok(Architecture { sm, suffix: is_specific.then_some('a'), is_ptx: false })
}

/// Whether the attributes in a `.nv.compat` section tie the code to one architecture, as CUDA 13 records it.
fn is_marked_specific(attributes: &[u8]) -> Result<bool> {
    const SIZED_FORMAT: u8 = 4;
    const ACCELERATOR_TARGET: u8 = 9;
    let mut reader = Reader::new(attributes, "the cubin's .nv.compat section");
    while !reader.is_at_end() {
        match (reader.read::<u8>()?, reader.read::<u8>()?, reader.read::<u16>()?) {
            (SIZED_FORMAT, _, length) => _ = reader.take(length.into())?,
            (_, ACCELERATOR_TARGET, value) => return Ok(value != 0),
            _ => {}
        }
    }
    Ok(false)
}

/// What it is for, with its bytes unless they are compressed.
type FatbinEntry<'a> = (Architecture, Option<&'a [u8]>);

pub(super) fn fatbin_entries(bytes: &[u8]) -> Result<Vec<FatbinEntry<'_>>> {
    let mut header = Reader::new(bytes, "the fatbin").at(6);
    let (header_size, size) = (header.read::<u16>()?, header.read::<u64>()?);
    let mut entries = Reader::new(header.at(header_size.into()).take(size)?, "an entry of the fatbin");
    let mut found = Vec::new();
    while !entries.is_at_end() {
        found.extend(fatbin_entry(&mut entries)?);
    }
    if found.is_empty() {
        return Err(unsupported!("the fatbin holds neither a cubin nor PTX; build it with nvcc -fatbin, without LTO"));
    }
    Ok(found)
}

/// Steps over one entry. One that is neither PTX nor a cubin has no architecture.
fn fatbin_entry<'a>(entries: &mut Reader<'a>) -> Result<Option<FatbinEntry<'a>>> {
    const PTX: u16 = 1;
    const CUBIN: u16 = 2;
    const COMPRESSED: u64 = 0xf000;
    const SUFFIXES: [(u64, char); 2] = [(1 << 20, 'a'), (1 << 21, 'f')];
    let header_size = entries.at(entries.position() + 4).read::<u32>()?;
    let header = Reader::new(entries.take(header_size.into())?, "an entry header of the fatbin");
    let (kind, sm, flags) = (header.at(0).read::<u16>()?, header.at(28).read()?, header.at(40).read::<u64>()?);
    let payload = entries.take(header.at(8).read()?)?;
    if flags & COMPRESSED != 0 {
        slice(payload, 0, header.at(16).read::<u32>()?.into(), "a compressed entry of the fatbin")?;
    } else if payload.starts_with(FATBIN_MAGIC) {
        return Err(malformed!("the fatbin is corrupt: it holds another fatbin"));
    } else if kind == CUBIN {
        cubin_architecture(payload)?;
    }
    let suffix = SUFFIXES.iter().find(|(flag, _)| flags & flag != 0).map(|&(_, suffix)| suffix);
    Ok(matches!(kind, PTX | CUBIN)
        .then_some((Architecture { sm, suffix, is_ptx: kind == PTX }, (flags & COMPRESSED == 0).then_some(payload))))
}
