//! A tensor descriptor with the memory behind it.

use devbound::format::DType;

use super::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    Host,
    Device,
}

pub struct Array {
    pub descriptor: devbound_tensor,
    gpu: i32,
    /// The whole allocation, gaps included.
    bytes: usize,
    _host: Vec<u128>,
    _dims: [Vec<i64>; 2],
}

// Its pointers are to memory that it owns.
unsafe impl Send for Array {}
unsafe impl Sync for Array {}

/// What gaps and fresh outputs hold: NaN, or -1.
const FILLER: u8 = 0xff;

fn row_major(shape: &[i64]) -> Vec<i64> {
    (0..shape.len()).map(|dim| shape[dim + 1..].iter().product()).collect()
}

/// Each element's offset in elements, in row-major order.
fn offsets(shape: &[i64], strides: &[i64]) -> Vec<i64> {
    let extend = |offsets: Vec<i64>, (&size, &stride): (&i64, &i64)| {
        offsets.into_iter().flat_map(|offset| (0..size).map(move |index| offset + index * stride)).collect()
    };
    shape.iter().zip(strides).fold(vec![0], extend)
}

fn as_f64(dtype: DType, bytes: &[u8]) -> Option<f64> {
    let half = || u16::from_ne_bytes(bytes.try_into().unwrap());
    match dtype {
        DType::Float64 => Some(f64::from_ne_bytes(bytes.try_into().unwrap())),
        DType::Float32 => Some(f32::from_ne_bytes(bytes.try_into().unwrap()).into()),
        DType::Bfloat16 => Some(half::bf16::from_bits(half()).into()),
        DType::Float16 => Some(half::f16::from_bits(half()).into()),
        _ => None,
    }
}

impl Array {
    /// Row-major, holding `tensor`, and ready for any stream.
    pub fn new(gpu: i32, place: Place, tensor: &fixture::Tensor) -> Self {
        let mut array = Self::strided(gpu, place, tensor, &row_major(&tensor.shape), 0);
        array.descriptor.strides = std::ptr::null_mut();
        array
    }

    /// As [`Array::new`], with filler for values.
    pub fn blank(gpu: i32, place: Place, tensor: &fixture::Tensor) -> Self {
        Self::new(gpu, place, &Self::filler(tensor))
    }

    pub fn filler(tensor: &fixture::Tensor) -> fixture::Tensor {
        fixture::Tensor { bytes: vec![FILLER; tensor.bytes.len()], ..tensor.clone() }
    }

    /// The lowest element lies `padding` bytes into the allocation.
    pub fn strided(gpu: i32, place: Place, tensor: &fixture::Tensor, strides: &[i64], padding: usize) -> Self {
        let dtype = DType::from_name(&tensor.dtype).unwrap();
        let (size, offsets) = (dtype.size() as i64, offsets(&tensor.shape, strides));
        let first = padding as i64 - offsets.iter().min().unwrap_or(&0) * size;
        let mut image = vec![FILLER; (first + (offsets.iter().max().unwrap_or(&0) + 1) * size) as usize];
        for (offset, element) in offsets.iter().zip(tensor.bytes.chunks(dtype.size())) {
            image[(first + offset * size) as usize..][..dtype.size()].copy_from_slice(element);
        }

        let (mut host, mut dims) = (vec![0u128; image.len().div_ceil(16)], [tensor.shape.clone(), strides.into()]);
        let (data, device_type) = match place {
            Place::Host => (host.as_mut_ptr().cast(), DEVBOUND_DEVICE_CPU),
            Place::Device => {
                (get(|data| unsafe { devbound_alloc_unordered(gpu, image.len(), 0, data) }), DEVBOUND_DEVICE_CUDA)
            }
        };
        match place {
            Place::Host => unsafe { image.as_ptr().copy_to(data as *mut u8, image.len()) },
            Place::Device => {
                let stream = host::PER_THREAD_STREAM as Pointer;
                ok(unsafe { devbound_copy(gpu, data, image.as_ptr().cast(), image.len(), stream) });
                synchronize(gpu, stream);
            }
        }
        let descriptor = devbound_tensor {
            data,
            device: devbound_device { device_type, device_id: if place == Place::Host { 0 } else { gpu } },
            ndim: tensor.shape.len() as i32,
            dtype: dtype.into(),
            shape: dims[0].as_mut_ptr(),
            strides: dims[1].as_mut_ptr(),
            byte_offset: first as u64,
        };
        Self { descriptor, gpu, bytes: image.len(), _host: host, _dims: dims }
    }

    /// The elements in row-major order, once the work on `stream` is done. It also checks that the gaps are intact.
    #[track_caller]
    pub fn values(&self, stream: Pointer) -> Vec<u8> {
        let (descriptor, [shape, strides]) = (&self.descriptor, &self._dims);
        // A CPU tensor must be complete without any wait.
        let mut image = match descriptor.device.device_type {
            DEVBOUND_DEVICE_CPU => {
                unsafe { std::slice::from_raw_parts(descriptor.data as *const u8, self.bytes) }.into()
            }
            _ => read(self.gpu, descriptor.data, self.bytes, stream),
        };
        let size = usize::from(descriptor.dtype.bits / 8);
        let starts: Vec<_> = offsets(shape, strides)
            .iter()
            .map(|offset| (descriptor.byte_offset as i64 + offset * size as i64) as usize)
            .collect();
        let values = starts.iter().flat_map(|&start| image[start..start + size].to_vec()).collect();
        starts.iter().for_each(|&start| image[start..start + size].fill(FILLER));
        assert!(image.iter().all(|&byte| byte == FILLER), "something was written between the elements");
        values
    }

    #[track_caller]
    pub fn assert_matches(&self, expected: &fixture::Tensor, stream: Pointer) {
        Self::assert_close(&self.values(stream), expected);
    }

    #[track_caller]
    pub fn assert_close(actual: &[u8], expected: &fixture::Tensor) {
        Self::assert_within(actual, expected, None);
    }

    fn dtype_of(tensor: &fixture::Tensor) -> DType {
        DType::from_name(&tensor.dtype.replace("complex64", "float32")).unwrap()
    }

    /// Of its floats' sizes, and at least 1.
    pub fn largest(tensor: &fixture::Tensor) -> f64 {
        let dtype = Self::dtype_of(tensor);
        let numbers = tensor.bytes.chunks(dtype.size()).filter_map(|bytes| as_f64(dtype, bytes));
        numbers.fold(1.0, |all, it| it.abs().max(all))
    }

    /// Integers must be equal. Floats must by default be within 1e-4 or, for 16 bits, a few units in the last place of
    /// the largest.
    #[track_caller]
    pub fn assert_within(actual: &[u8], expected: &fixture::Tensor, tolerance: Option<f64>) {
        let dtype = Self::dtype_of(expected);
        assert_eq!(actual.len(), expected.bytes.len(), "{}", expected.file);
        let largest = Self::largest(expected);
        let tolerance = tolerance.unwrap_or(match dtype {
            DType::Bfloat16 => largest / 64.0,
            DType::Float16 => largest / 512.0,
            _ => 1e-4,
        });
        for (index, (actual, wanted)) in
            actual.chunks(dtype.size()).zip(expected.bytes.chunks(dtype.size())).enumerate()
        {
            let numbers = as_f64(dtype, actual).zip(as_f64(dtype, wanted));
            let is_close =
                actual == wanted || numbers.is_some_and(|(actual, wanted)| (actual - wanted).abs() <= tolerance);
            assert!(is_close, "{}[{index}] is {actual:?}, not {wanted:?} ({numbers:?})", expected.file);
        }
    }
}

impl Drop for Array {
    fn drop(&mut self) {
        if self.descriptor.device.device_type == DEVBOUND_DEVICE_CUDA && !std::thread::panicking() {
            // It fails if the case has shut the GPU down, which freed the block.
            devbound_free_unordered(self.gpu, self.descriptor.data);
        }
    }
}
