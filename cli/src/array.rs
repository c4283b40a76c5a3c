//! A tensor in CPU memory.

use anyhow::{Context, Result};
use devbound::{Buffer, DType, TensorView};
use half::{bf16, f16};
use serde_json::{Value, json};

#[derive(derive_more::Display)]
#[display("{dtype} {shape:?}")]
pub struct Array {
    pub dtype: DType,
    pub shape: Vec<i64>,
    /// In elements. `None` is row-major.
    pub strides: Option<Vec<i64>>,
    pub bytes: Vec<u8>,
}

/// `None` if a size is negative or the product overflows.
pub fn byte_count(dtype: DType, shape: &[i64]) -> Option<usize> {
    shape.iter().try_fold(dtype.size(), |bytes, &size| bytes.checked_mul(size.try_into().ok()?))
}

fn strided<'a>(view: TensorView<'a>, strides: Option<&'a [i64]>) -> TensorView<'a> {
    if let Some(strides) = strides { view.with_strides(strides) } else { view }
}

impl Array {
    pub fn zeros(dtype: DType, shape: Vec<i64>) -> Result<Self> {
        let mut bytes = Vec::new();
        let count = byte_count(dtype, &shape).filter(|&count| bytes.try_reserve_exact(count).is_ok());
        bytes.resize(count.with_context(|| format!("{dtype} {shape:?} does not fit in memory"))?, 0);
        Ok(Self { dtype, shape, strides: None, bytes })
    }

    /// Floats are a fixed sequence in [0, 1). Other types are 0, the one value that is a valid index into any table.
    pub fn made_up(dtype: DType, shape: Vec<i64>) -> Result<Self> {
        let mut array = Self::zeros(dtype, shape)?;
        for (index, element) in array.bytes.chunks_exact_mut(dtype.size()).enumerate() {
            let value = ((index * 37 + 11) % 128) as f32 / 128.0;
            match dtype {
                DType::Float16 => element.copy_from_slice(&f16::from_f32(value).to_le_bytes()),
                DType::Bfloat16 => element.copy_from_slice(&bf16::from_f32(value).to_le_bytes()),
                DType::Float32 => element.copy_from_slice(&value.to_le_bytes()),
                DType::Float64 => element.copy_from_slice(&f64::from(value).to_le_bytes()),
                _ => break,
            }
        }
        Ok(array)
    }

    /// The first elements in memory. There are none for complex numbers and 8-bit floats.
    pub fn first_values(&self, count: usize) -> Vec<String> {
        macro_rules! first {
            ($type:ty) => {
                self.bytes
                    .as_chunks()
                    .0
                    .iter()
                    .take(count)
                    .map(|&it| format!("{:?}", <$type>::from_le_bytes(it)))
                    .collect()
            };
        }
        match self.dtype {
            DType::Uint8 | DType::Bool => first!(u8),
            DType::Uint16 => first!(u16),
            DType::Uint32 => first!(u32),
            DType::Uint64 => first!(u64),
            DType::Int8 => first!(i8),
            DType::Int16 => first!(i16),
            DType::Int32 => first!(i32),
            DType::Int64 => first!(i64),
            DType::Float16 => first!(f16),
            DType::Bfloat16 => first!(bf16),
            DType::Float32 => first!(f32),
            DType::Float64 => first!(f64),
            DType::Complex64 | DType::Complex128 | DType::Float8E4m3fn | DType::Float8E5m2 => Vec::new(),
        }
    }

    pub fn view(&mut self) -> TensorView<'_> {
        let view = TensorView::of_mut_slice(&mut self.bytes, &self.shape).with_dtype(self.dtype);
        strided(view, self.strides.as_deref())
    }

    /// The same tensor in a buffer that holds a copy of its bytes.
    pub fn view_in<'a>(&'a self, buffer: &'a Buffer) -> TensorView<'a> {
        strided(TensorView::of_buffer(buffer, self.dtype, &self.shape), self.strides.as_deref())
    }

    pub fn to_json(&self) -> Value {
        json!({ "dtype": self.dtype.name(), "shape": self.shape })
    }
}
