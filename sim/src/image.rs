//! Finds and compiles the PTX in what `cuModuleLoadData` is given: text, a fatbin, or a cubin with debug text.

use std::ffi::CStr;
use std::io::Read;

use object::{Object, ObjectSection};

use crate::ptx::{self, Program};
use crate::status::Error;

const FATBIN_MAGIC: &[u8] = b"\x50\xed\x55\xba";
const ELF_MAGIC: &[u8] = b"\x7fELF";
const PTX_ENTRY: usize = 1;
const LZ4_FLAG: usize = 0x2000;
const ZSTD_FLAG: usize = 0x8000;
const ARCHITECTURE_SPECIFIC_FLAG: usize = 0x10_0000;
const MAX_TEXT_BYTES: usize = 1 << 30;

/// A failed load: the code, and the text for the error log.
pub type Refusal = (Error, String);

fn malformed() -> Refusal {
    (Error::InvalidImage, "the image is malformed".into())
}

fn field(bytes: &[u8], offset: usize, width: usize) -> Result<usize, Refusal> {
    let bytes = bytes.get(offset..offset + width).ok_or_else(malformed)?;
    Ok(bytes.iter().rev().fold(0, |value, &byte| value << 8 | usize::from(byte)))
}

/// The bytes of an image, whose length only its own headers give.
///
/// # Safety
/// `image` must point at a whole fatbin or cubin, or at text that ends with a NUL.
pub unsafe fn extent<'a>(image: *const u8) -> Result<&'a [u8], Refusal> {
    // SAFETY: each length asked for below is one that the bytes read so far promise.
    let first = |length: usize| unsafe { std::slice::from_raw_parts(image, length) };
    let starts_with = |magic: &[u8]| (1..=magic.len()).all(|length| first(length) == &magic[..length]);
    let length = if starts_with(FATBIN_MAGIC) {
        field(first(16), 6, 2)?.saturating_add(field(first(16), 8, 8)?)
    } else if starts_with(ELF_MAGIC) {
        // The section headers or the program headers come last.
        let header = first(64);
        let table_end = |start, sizes| {
            Ok::<_, Refusal>(
                field(header, start, 8)?.saturating_add(field(header, sizes, 2)? * field(header, sizes + 2, 2)?),
            )
        };
        table_end(0x28, 0x3a)?.max(table_end(0x20, 0x36)?)
    } else {
        // SAFETY: it is text, so it ends with a NUL.
        unsafe { CStr::from_ptr(image.cast()) }.count_bytes()
    };
    if length > MAX_TEXT_BYTES { Err(malformed()) } else { Ok(first(length)) }
}

pub fn compile(image: &[u8], architecture: u32, driver_version: u32) -> Result<Program, Refusal> {
    let (is_fatbin, is_cubin) = (image.starts_with(FATBIN_MAGIC), image.starts_with(ELF_MAGIC));
    let text = match (is_fatbin, is_cubin) {
        (true, _) => fatbin_text(image, architecture)?,
        (_, true) => cubin_text(image)?,
        _ => image.to_vec(),
    };
    let text = String::from_utf8_lossy(&text).replace('\0', "\n");
    if !text.contains(".version") {
        return Err((Error::InvalidImage, "the image is not PTX, a cubin or a fatbin".into()));
    }
    let program = ptx::compile(&text).map_err(|log| (Error::InvalidPtx, log))?;
    // CUDA 12.4 brought PTX 8.4, and CUDA 13.0 brought PTX 9.0.
    let newest = ::ptx::Version((driver_version / 1000).saturating_sub(4), driver_version % 1000 / 10);
    if !is_fatbin && !is_cubin && program.version > newest {
        return Err((Error::UnsupportedPtxVersion, format!("the newest PTX version is {}.{}", newest.0, newest.1)));
    }
    let digits = program.target.trim_start_matches("sm_").trim_end_matches(['a', 'f']);
    let built_for = digits.parse().map_err(|_| (Error::InvalidPtx, format!("unknown target '{}'", program.target)))?;
    // Machine code runs only within its own generation.
    if !fits(built_for, program.target.ends_with('a'), architecture)
        || (is_cubin && built_for / 10 != architecture / 10)
    {
        let error = if is_fatbin || is_cubin { Error::NoBinaryForGpu } else { Error::InvalidPtx };
        return Err((error, format!("code for {} cannot run on sm_{architecture}", program.target)));
    }
    Ok(program)
}

fn fits(built_for: u32, is_specific: bool, architecture: u32) -> bool {
    if is_specific { built_for == architecture } else { built_for <= architecture }
}

fn cubin_text(cubin: &[u8]) -> Result<Vec<u8>, Refusal> {
    let file = object::File::parse(cubin).map_err(|_| malformed())?;
    let text = file.section_by_name(".nv_debug_ptx_txt").and_then(|section| section.data().ok());
    text.map(<[u8]>::to_vec).ok_or((Error::NoBinaryForGpu, "the simulator runs PTX, and this cubin holds none".into()))
}

fn fatbin_text(fatbin: &[u8], architecture: u32) -> Result<Vec<u8>, Refusal> {
    let mut rest = fatbin.get(field(fatbin, 6, 2)?..).ok_or_else(malformed)?;
    let mut candidates = Vec::new();
    while !rest.is_empty() {
        let (header, after) = rest.split_at_checked(field(rest, 4, 4)?).ok_or_else(malformed)?;
        let (payload, after) = after.split_at_checked(field(header, 8, 8)?).ok_or_else(malformed)?;
        let (built_for, flags) = (field(header, 28, 4)? as u32, field(header, 40, 8)?);
        if field(header, 0, 2)? == PTX_ENTRY && fits(built_for, flags & ARCHITECTURE_SPECIFIC_FLAG != 0, architecture) {
            candidates.push((built_for, flags, header, payload));
        }
        rest = after;
    }
    let Some((_, flags, header, payload)) = candidates.into_iter().max_by_key(|&(built_for, ..)| built_for) else {
        return Err((Error::NoBinaryForGpu, format!("the fatbin holds no PTX that can run on sm_{architecture}")));
    };
    if flags & (LZ4_FLAG | ZSTD_FLAG) == 0 {
        return Ok(payload.to_vec());
    }
    let packed = payload.get(..field(header, 16, 4)?).ok_or_else(malformed)?;
    let length = field(header, 56, 8)?.min(MAX_TEXT_BYTES);
    if flags & LZ4_FLAG != 0 {
        return lz4_flex::decompress(packed, length).map_err(|_| malformed());
    }
    let mut text = Vec::new();
    let decoder = ruzstd::decoding::StreamingDecoder::new(packed).map_err(|_| malformed())?;
    decoder.take(length as u64).read_to_end(&mut text).map_err(|_| malformed())?;
    Ok(text)
}
