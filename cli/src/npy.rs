//! NumPy's .npy files, and the types that stand in there for those that NumPy lacks.

use std::io::{BufWriter, Write};

use anyhow::{Context, Result, bail, ensure};
use devbound::format::DType;
use half::bf16;
use npyz::{NpyHeader, Order, WriteOptions, WriterBuilder};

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

/// Reads an array for an input of type `wanted`. Only that type's stand-in is converted.
pub fn read(bytes: Vec<u8>, wanted: DType) -> Result<Array> {
    let mut array = parse(bytes)?;
    if array.dtype == stored_as(wanted) {
        if wanted == DType::Bfloat16 {
            let values = array.bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes));
            array.bytes = values.flat_map(|value| bf16::from_f32(value).to_le_bytes()).collect();
        }
        array.dtype = wanted;
    }
    ensure!(array.dtype == wanted, "it is {array}, but the model takes {wanted}; save it as {}", stored_as(wanted));
    Ok(array)
}

fn parse(mut bytes: Vec<u8>) -> Result<Array> {
    let mut data = &bytes[..];
    let header = NpyHeader::from_reader(&mut data).context("it is not a .npy file as numpy.save writes one")?;
    let description = header.dtype().descr();
    let code = description.trim_matches('\'');
    let Some(&(dtype, _)) = TYPE_CODES.iter().find(|(_, known)| *known == code.replace('>', "<")) else {
        bail!(
            "its elements are {description}, which no model takes; save booleans, integers, floats or complex numbers"
        );
    };
    let signed = |numbers: &[u64]| numbers.iter().map(|&number| number as i64).collect::<Vec<_>>();
    let (shape, length) = (signed(header.shape()), data.len());
    ensure!(
        byte_count(dtype, &shape) == Some(length),
        "it is cut short or corrupt: its {length} bytes of data are not those of {dtype} {shape:?}"
    );
    bytes.drain(..bytes.len() - length);
    if code.starts_with('>') {
        // The parts of a complex number keep their places.
        let parts = if matches!(dtype, DType::Complex64 | DType::Complex128) { 2 } else { 1 };
        bytes.chunks_exact_mut(dtype.size() / parts).for_each(<[u8]>::reverse);
    }
    Ok(Array { dtype, shape, strides: (header.order() == Order::Fortran).then(|| signed(header.strides())), bytes })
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
