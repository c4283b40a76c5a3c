//! NumPy's .npy files, and the types that stand in there for those that NumPy lacks.

use std::io::{BufWriter, Read, Write};

use anyhow::{Context, Result, bail, ensure};
use devbound::format::DType;
use devbound::format::limits::MAX_RANK;
use half::bf16;
use npyz::{WriteOptions, WriterBuilder};

use crate::array::{Array, byte_count};

const TYPE_CODES: [(DType, &str); 14] = [
    (DType::Bool, "|b1"),
    (DType::Uint8, "|u1"),
    (DType::Uint16, "<u2"),
    (DType::Uint32, "<u4"),
    (DType::Uint64, "<u8"),
    (DType::Int8, "|i1"),
    (DType::Int16, "<i2"),
    (DType::Int32, "<i4"),
    (DType::Int64, "<i8"),
    (DType::Float16, "<f2"),
    (DType::Float32, "<f4"),
    (DType::Float64, "<f8"),
    (DType::Complex64, "<c8"),
    (DType::Complex128, "<c16"),
];

/// The type in which a file holds `dtype`: float32 has every bfloat16 value, and 8-bit floats travel as their bits.
pub fn stored_as(dtype: DType) -> DType {
    match dtype {
        DType::Bfloat16 => DType::Float32,
        DType::Float8E4m3fn | DType::Float8E5m2 => DType::Uint8,
        other => other,
    }
}

/// NumPy reads no longer one either.
const MOST_HEADER_BYTES: usize = 10_000;

struct Header {
    dtype: DType,
    is_big_endian: bool,
    is_fortran: bool,
    shape: Vec<i64>,
}

/// What follows a key in the header's dictionary. A general reader of Python's literals would take any nesting.
fn value_of<'h>(header: &'h str, key: &str) -> Option<&'h str> {
    let (_, rest) = header.split_once(&format!("'{key}'"))?;
    Some(rest.trim_start().strip_prefix(':')?.trim_start())
}

impl Header {
    /// With the number of bytes that it took.
    fn read(file: &mut impl Read) -> Result<(Self, usize)> {
        let mut take = |count: usize| {
            let mut bytes = vec![0; count];
            file.read_exact(&mut bytes).map(|()| bytes)
        };
        let length_bytes = match take(8).ok().as_deref() {
            Some([0x93, b'N', b'U', b'M', b'P', b'Y', 1, _]) => 2,
            Some([0x93, b'N', b'U', b'M', b'P', b'Y', 2 | 3, _]) => 4,
            _ => bail!("it is not a .npy file as numpy.save writes one"),
        };
        let cut = "it is cut short or corrupt";
        let length = take(length_bytes).context(cut)?.iter().rfold(0, |all, &byte| all << 8 | usize::from(byte));
        ensure!(length <= MOST_HEADER_BYTES, "its header has {length} bytes, over the limit of {MOST_HEADER_BYTES}");
        let text = String::from_utf8_lossy(&take(length).context(cut)?).replace('"', "'");
        Ok((Self::parse(&text)?, 8 + length_bytes + length))
    }

    fn parse(text: &str) -> Result<Self> {
        let unusual = "its header is not one that numpy.save writes";
        let description = value_of(text, "descr").context(unusual)?;
        let code = description.strip_prefix('\'').and_then(|rest| rest.split('\'').next()).unwrap_or("structured");
        let kind = code.trim_start_matches(['<', '>', '|', '=']);
        let Some(&(dtype, _)) = TYPE_CODES.iter().find(|(_, known)| known[1..] == *kind) else {
            bail!(
                "its elements are {code:.40}, which no model takes; save booleans, integers, floats or complex numbers"
            );
        };
        let order = value_of(text, "fortran_order").filter(|it| it.starts_with("True") || it.starts_with("False"));
        let sizes = value_of(text, "shape").and_then(|it| it.strip_prefix('(')?.split_once(')')).context(unusual)?.0;
        // Python 2 wrote an L after a long integer.
        let size = |size: &str| size.trim().trim_end_matches('L').parse().ok().filter(|&size: &i64| size >= 0);
        let shape = sizes.trim().split_terminator(',').map(size).collect::<Option<Vec<_>>>().context(unusual)?;
        ensure!(shape.len() <= MAX_RANK, "it has {} dimensions, over the limit of {MAX_RANK}", shape.len());
        let is_fortran = order.context(unusual)?.starts_with("True");
        Ok(Self { dtype, is_big_endian: code.starts_with('>'), is_fortran, shape })
    }

    fn strides(&self) -> Option<Vec<i64>> {
        let strides =
            self.shape.iter().scan(1i64, |next, &size| Some(std::mem::replace(next, next.saturating_mul(size))));
        self.is_fortran.then(|| strides.collect())
    }
}

/// Reads a file of `length` bytes for an input of type `wanted`. Only that type's stand-in is converted. No more is read
/// than the input can hold, since a small archive may unpack to any size.
pub fn read(mut file: impl Read, length: u64, wanted: DType, max_shape: &[i64]) -> Result<Array> {
    /// Up to here the library says what is wrong with a shape, which it does better.
    const SMALL: usize = 16 << 20;
    let (header, header_bytes) = Header::read(&mut file)?;
    let Header { dtype, ref shape, .. } = header;
    let length = length.saturating_sub(header_bytes as u64) as usize;
    let corrupt =
        || format!("it is cut short or corrupt: its {length} bytes of data are not those of {dtype} {shape:?}");
    ensure!(byte_count(dtype, shape) == Some(length), corrupt());
    ensure!(
        dtype == stored_as(wanted),
        "it is {dtype} {shape:?}, but the model takes {wanted}; save it as {}",
        stored_as(wanted)
    );
    ensure!(
        length <= SMALL || byte_count(dtype, max_shape).is_none_or(|most| length <= most),
        "it is {dtype} {shape:?}, which is larger than the model takes"
    );
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(length + 1).with_context(|| format!("{dtype} {shape:?} does not fit in memory"))?;
    // Reading on to the end lets an archive check its CRC.
    ensure!(file.take(length as u64 + 1).read_to_end(&mut bytes).context("it is corrupt")? == length, corrupt());
    if header.is_big_endian {
        // The parts of a complex number keep their places.
        let parts = if matches!(dtype, DType::Complex64 | DType::Complex128) { 2 } else { 1 };
        bytes.chunks_exact_mut(dtype.size() / parts).for_each(<[u8]>::reverse);
    }
    if wanted == DType::Bfloat16 {
        narrow_to_bfloat16(&mut bytes);
    }
    Ok(Array { dtype: wanted, strides: header.strides(), shape: header.shape, bytes })
}

fn narrow_to_bfloat16(bytes: &mut Vec<u8>) {
    for index in 0..bytes.len() / size_of::<f32>() {
        let value = f32::from_le_bytes(bytes.as_chunks().0[index]);
        bytes.as_chunks_mut().0[index] = bf16::from_f32(value).to_le_bytes();
    }
    bytes.truncate(bytes.len() / 2);
}

/// Writes a row-major array.
pub fn write(file: impl Write, array: &Array) -> Result<()> {
    let code = TYPE_CODES.iter().find(|(dtype, _)| *dtype == stored_as(array.dtype));
    let dtype = npyz::DType::new_scalar(code.context("NumPy has no such type")?.1.parse()?);
    let shape: Vec<_> = array.shape.iter().map(|&size| size as u64).collect();
    let file = BufWriter::new(file);
    let mut file = WriteOptions::new_header_only().dtype(dtype).shape(&shape).writer(file).write_header_only()?;
    if array.dtype == DType::Bfloat16 {
        for &bytes in array.bytes.as_chunks().0 {
            file.write_all(&bf16::from_le_bytes(bytes).to_f32().to_le_bytes())?;
        }
    } else {
        file.write_all(&array.bytes)?;
    }
    Ok(file.flush()?)
}
