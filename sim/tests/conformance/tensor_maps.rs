//! What `cuTensorMapEncodeTiled` accepts.

use testkit::driver::{Code, Handle};
use testkit::{cases, code::*, cu, host};

const FLOAT32: u32 = 7;

#[repr(align(128))]
struct Map([u8; 128]);

/// A matrix of 64 by 64.
#[derive(Clone, Copy)]
struct Tiles {
    address: Handle,
    rank: u32,
    rows: u64,
    row_bytes: u64,
    box_sizes: [u32; 2],
    swizzle: u32,
}

impl Tiles {
    fn new() -> Self {
        host::use_gpu(0);
        Self { address: host::alloc(1 << 15), rank: 2, rows: 64, row_bytes: 256, box_sizes: [32, 8], swizzle: 0 }
    }

    fn encode(self) -> Result<[u8; 128], Code> {
        let Self { address, rank, rows, row_bytes, box_sizes, swizzle } = self;
        let (mut map, sizes, steps) = (Map([0; 128]), [64, rows], [1u32; 2]);
        match cu!(cuTensorMapEncodeTiled(
            &mut map, FLOAT32, rank, address, &sizes, &row_bytes, &box_sizes, &steps, 0, swizzle, 0, 0
        )) {
            Code(0) => Ok(map.0),
            failure => Err(failure),
        }
    }
}

cases!(
    #[needs(Sm90)]
    fn a_tensor_map_depends_on_its_arguments_alone() {
        let tiles = Tiles::new();
        let map = tiles.encode().unwrap();
        assert_eq!(tiles.encode().unwrap(), map);
        for other in [Tiles { address: tiles.address + 256, ..tiles }, Tiles { rows: 32, ..tiles }] {
            assert_ne!(other.encode().unwrap(), map);
        }
    }

    #[needs(Sm90)]
    fn a_tensor_map_that_breaks_a_rule_is_refused() {
        let tiles = Tiles::new();
        let broken = [
            Tiles { address: tiles.address + 8, ..tiles },
            Tiles { rank: 0, ..tiles },
            Tiles { rows: 0, ..tiles },
            Tiles { row_bytes: 260, ..tiles },
            Tiles { box_sizes: [3, 8], ..tiles },
            Tiles { box_sizes: [32, 257], ..tiles },
            Tiles { swizzle: 1, ..tiles },
        ];
        assert_eq!(broken.map(|tiles| tiles.encode().unwrap_err()), [CUDA_ERROR_INVALID_VALUE; 7]);
    }
);
