//! Tensor maps. Their arguments are checked and packed, but no simulated instruction reads one.

use super::Array;
use crate::driver::Locked;
use crate::status::{Error, Status, require};

const MAX_RANK: usize = 5;
const MAP_BYTES: usize = 128;
const FIRST_ARCHITECTURE: u32 = 90;

/// By `CUtensorMapDataType`. The packed types that follow these are for later GPUs.
const ELEMENT_BYTES: [u32; 13] = [1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4];
const FIRST_FLOAT: u32 = 6;

// `CUtensorMapInterleave`
const NOT_INTERLEAVED: u32 = 0;
const INTERLEAVED_BY_32: u32 = 2;

/// The widest row of a box, by `CUtensorMapSwizzle`. The modes that follow these are for later GPUs.
const SWIZZLE_BYTES: [u32; 4] = [u32::MAX, 32, 64, 128];
const SWIZZLED_BY_32: u32 = 1;
const L2_PROMOTIONS: u32 = 4;

struct Tiling {
    data_type: u32,
    address: u64,
    sizes: Vec<u64>,
    strides: Vec<u64>,
    box_sizes: Vec<u32>,
    element_strides: Vec<u32>,
    interleave: u32,
    swizzle: u32,
    l2_promotion: u32,
    fill: u32,
}

impl Tiling {
    fn is_valid(&self) -> bool {
        let element_bytes = ELEMENT_BYTES.get(self.data_type as usize);
        let (Some(element_bytes), Some(&widest_row)) = (element_bytes, SWIZZLE_BYTES.get(self.swizzle as usize)) else {
            return false;
        };
        let alignment = if self.interleave == INTERLEAVED_BY_32 { 32 } else { 16 };
        let row_bytes = self.box_sizes[0].saturating_mul(*element_bytes);
        let suits_interleave = match self.interleave {
            NOT_INTERLEAVED => row_bytes.is_multiple_of(16) && row_bytes <= widest_row,
            INTERLEAVED_BY_32 => self.sizes.len() >= 3 && self.swizzle == SWIZZLED_BY_32,
            other => self.sizes.len() >= 3 && other < INTERLEAVED_BY_32,
        };
        suits_interleave
            && self.address.is_multiple_of(alignment)
            && self.sizes.iter().all(|size| (1..=1 << 32).contains(size))
            && self.strides.iter().all(|&stride| stride.is_multiple_of(alignment) && stride < 1 << 40)
            && self.box_sizes.iter().all(|size| (1..=256).contains(size))
            && self.element_strides.iter().all(|stride| (1..=8).contains(stride))
            && self.l2_promotion < L2_PROMOTIONS
            && self.fill <= u32::from(self.data_type >= FIRST_FLOAT)
    }

    /// The address comes first, as on hardware, so that a test's kernel can follow it.
    fn encode(&self) -> Vec<u8> {
        let settings =
            [self.sizes.len() as u32, self.data_type, self.interleave, self.swizzle, self.l2_promotion, self.fill];
        let words = [&[self.address][..], &self.sizes, &self.strides].concat();
        let halves = [&self.box_sizes[..], &self.element_strides, &settings].concat();
        let mut bytes = Vec::from_iter(words.into_iter().flat_map(u64::to_le_bytes));
        bytes.extend(halves.into_iter().flat_map(|half| (half as u16).to_le_bytes()));
        bytes.resize(MAP_BYTES, 0);
        bytes
    }
}

export!(
    fn cuTensorMapEncodeTiled(
        driver: &mut Locked,
        map: Array<u8>,
        data_type: u32,
        rank: u32,
        address: u64,
        sizes: Array<u64>,
        strides: Array<u64>,
        box_sizes: Array<u32>,
        element_strides: Array<u32>,
        interleave: u32,
        swizzle: u32,
        l2_promotion: u32,
        fill: u32,
    ) -> Status {
        let (device, rank) = (driver.current()?.device, rank as usize);
        require(driver.devices[device].config.architecture >= FIRST_ARCHITECTURE, Error::NotSupported)?;
        require((1..=MAX_RANK).contains(&rank) && map.0.addr().is_multiple_of(64), Error::InvalidValue)?;
        let tiling = Tiling {
            data_type,
            address,
            sizes: sizes.read(rank)?,
            strides: strides.read(rank - 1)?,
            box_sizes: box_sizes.read(rank)?,
            element_strides: element_strides.read(rank)?,
            interleave,
            swizzle,
            l2_promotion,
            fill,
        };
        require(tiling.is_valid(), Error::InvalidValue)?;
        map.write(&tiling.encode())
    }
);
