//! A matrix in cuBLAS's terms.

use super::ALIGNMENT;
use crate::format::DType;
use crate::plan::Layout;

/// A batch of matrices as it lies in memory: `lines` runs of `line` elements, `leading` apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Matrix {
    pub dtype: DType,
    /// Whether the lines are the tensor's columns.
    pub transposed: bool,
    pub line: i64,
    pub lines: i64,
    pub leading: i64,
    pub batch_stride: i64,
    /// In bytes, of the first element of every matrix.
    pub alignment: u32,
}

impl Matrix {
    /// `layout` is `[batch, rows, columns]` and not empty. `None` if cuBLAS cannot address it.
    pub fn new(layout: &Layout, pointer: usize) -> Option<Self> {
        let Layout { dtype, shape, strides } = layout;
        // The stride of a dimension of size 1 means nothing, and may be anything.
        let batch_stride = Some(if shape[0] == 1 { 0 } else { strides[0] }).filter(|&stride| stride >= 0)?;
        let alignment = 1 << (pointer | (batch_stride as usize * dtype.size()) | ALIGNMENT).trailing_zeros();
        [(false, 2, 1), (true, 1, 2)].into_iter().find_map(|(transposed, inner, outer)| {
            let (line, lines) = (shape[inner], shape[outer]);
            let leading = if lines == 1 { line } else { strides[outer] };
            let fits = (line == 1 || strides[inner] == 1) && leading >= line;
            fits.then_some(Self { dtype: *dtype, transposed, line, lines, leading, batch_stride, alignment })
        })
    }

    /// How many it has of each, and its strides by batch, row and column.
    pub fn rows_and_columns(&self) -> ([i64; 2], [i64; 3]) {
        let &Self { line, lines, leading, batch_stride, .. } = self;
        if self.transposed {
            ([line, lines], [batch_stride, 1, leading])
        } else {
            ([lines, line], [batch_stride, leading, 1])
        }
    }

    /// As [`Matrix::new`], for a result.
    pub fn result(layout: &Layout, pointer: usize) -> Option<Self> {
        Self::new(layout, pointer).filter(|matrix| !matrix.transposed && !layout.may_repeat())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn layout(shape: [i64; 3], strides: [i64; 3]) -> Layout {
        Layout::new(DType::Float32, &shape, Some(&strides)).unwrap()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

        #[test]
        fn cublas_finds_every_element_where_the_tensor_has_it(
            shape in [1..3i64, 1..4i64, 1..4i64],
            strides in [-1..20i64, -1..5i64, -1..5i64],
        ) {
            let Some(matrix) = Matrix::new(&layout(shape, strides), 0) else { return Ok(()) };
            prop_assert!(matrix.leading >= matrix.line);
            for element in 0..shape.iter().product() {
                let [batch, row, column] = [element / (shape[1] * shape[2]), element / shape[2] % shape[1], element % shape[2]];
                let (line, within) = if matrix.transposed { (column, row) } else { (row, column) };
                prop_assert!(line < matrix.lines && within < matrix.line);
                prop_assert_eq!(
                    batch * matrix.batch_stride + line * matrix.leading + within,
                    batch * strides[0] + row * strides[1] + column * strides[2]
                );
            }
        }
    }

    #[test]
    fn rows_columns_slices_and_shared_batches_need_no_copy() {
        let seen = |strides| Matrix::new(&layout([2, 3, 4], strides), 0).map(|it| (it.transposed, it.leading));
        assert_eq!(seen([12, 4, 1]), Some((false, 4)));
        assert_eq!(seen([12, 1, 3]), Some((true, 3)));
        assert_eq!(seen([4, 8, 1]), Some((false, 8)));
        assert_eq!(seen([0, 4, 1]), Some((false, 4)));
        assert_eq!((seen([4, 0, 1]), seen([24, 8, 2])), (None, None));
    }

    #[test]
    fn a_result_is_neither_transposed_nor_shared() {
        let fits = |strides| Matrix::result(&layout([2, 3, 4], strides), 0).is_some();
        assert_eq!([[12, 4, 1], [4, 8, 1], [12, 1, 3], [0, 4, 1]].map(fits), [true, true, false, false]);
    }

    #[test]
    fn the_alignment_holds_for_every_matrix_of_the_batch() {
        let alignment = |batch, pointer| Matrix::new(&layout([batch, 3, 2], [6, 2, 1]), pointer).unwrap().alignment;
        assert_eq!([alignment(1, 512), alignment(1, 516), alignment(2, 512)], [16, 4, 8]);
    }
}
