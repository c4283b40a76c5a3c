//! What a GPU is, asked without opening a context on it.

use std::ffi::CStr;

use cudarc::driver::sys::CUdevice_attribute::{self, *};

use super::Driver;
use crate::error::{Result, fail};
use crate::format::KNOWN_GPUS;

#[derive(Clone, Debug)]
pub struct Properties {
    pub name: String,
    /// As `nvidia-smi -L` prints a whole GPU's.
    pub uuid: String,
    /// 90 for `sm_90`. It decides which kernels and instructions are used.
    pub architecture: u32,
    /// The same, unless a test has the GPU act as an earlier one.
    pub true_architecture: u32,
    pub memory_bytes: usize,
    pub multiprocessors: u32,
    /// Of its second level.
    pub cache_bytes: u32,
    pub max_grid: [u32; 3],
    pub max_block: [u32; 3],
    /// Per block, with the opt-in.
    pub max_shared_bytes: u32,
}

impl Properties {
    /// With the architecture and the shared memory of the earlier GPU that `DEVBOUND_ACT_AS` names, if it is set.
    pub fn limited_for_tests(self) -> Result<Self> {
        let Some(asked) = std::env::var_os("DEVBOUND_ACT_AS").filter(|asked| !asked.is_empty()) else {
            return Ok(self);
        };
        let Some((architecture, shared_bytes)) = KNOWN_GPUS.into_iter().find(|(sm, _)| asked == *sm.to_string()) else {
            let known = KNOWN_GPUS.map(|(sm, _)| sm.to_string()).join(", ");
            fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "DEVBOUND_ACT_AS is {asked:?}; set it to one of {known}");
        };
        let (architecture, max_shared_bytes) =
            (architecture.min(self.architecture), shared_bytes.min(self.max_shared_bytes));
        Ok(Self { architecture, max_shared_bytes, ..self })
    }
}

impl Driver {
    pub fn check_ordinal(&self, ordinal: i32) -> Result<()> {
        match self.device_count {
            count if (0..count).contains(&ordinal) => Ok(()),
            0 => fail!(DEVBOUND_ERROR_NO_SUCH_DEVICE, "there is no GPU {ordinal}: the driver sees no GPU at all"),
            1 => fail!(DEVBOUND_ERROR_NO_SUCH_DEVICE, "there is no GPU {ordinal}: the driver sees 1 GPU, ordinal 0"),
            count => fail!(
                DEVBOUND_ERROR_NO_SUCH_DEVICE,
                "there is no GPU {ordinal}: the driver sees {count} GPUs, ordinals 0 to {}",
                count - 1
            ),
        }
    }

    pub fn properties(&self, ordinal: i32) -> Result<Properties> {
        self.check_ordinal(ordinal)?;
        let (mut name, mut uuid, mut memory_bytes) = ([0u8; 256], [0; 16], 0);
        // SAFETY: every pointer is to a local of the stated size.
        unsafe {
            call!(self, cuDeviceGetName(name.as_mut_ptr().cast(), 255, ordinal))?;
            call!(self, cuDeviceGetUuid_v2(&mut uuid, ordinal))?;
            call!(self, cuDeviceTotalMem_v2(&mut memory_bytes, ordinal))?;
        }
        let get =
            |attribute: CUdevice_attribute| self.device_attribute(ordinal, attribute as u32).map(|value| value as u32);
        let hex = format!("{:032x}", u128::from_be_bytes(uuid));
        let architecture = 10 * get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
            + get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        Ok(Properties {
            name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned(),
            uuid: format!("GPU-{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]),
            architecture,
            true_architecture: architecture,
            memory_bytes,
            multiprocessors: get(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            cache_bytes: get(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?,
            max_grid: [
                get(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X)?,
                get(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y)?,
                get(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z)?,
            ],
            max_block: [
                get(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X)?,
                get(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y)?,
                get(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z)?,
            ],
            max_shared_bytes: get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
        })
    }

    /// `attribute` is a number of `CUdevice_attribute`.
    pub fn device_attribute(&self, ordinal: i32, attribute: u32) -> Result<i32> {
        let mut value = 0;
        // SAFETY: the pointer is to a local.
        unsafe { call!(self, cuDeviceGetAttribute(&mut value, attribute, ordinal)) }.map(|()| value)
    }

    pub fn find(&self, uuid: &str) -> Result<i32> {
        // The driver gives a MIG instance's own UUID, and no way to tell that it is one.
        let bare =
            |uuid: &str| uuid.trim().to_lowercase().trim_start_matches("gpu-").trim_start_matches("mig-").to_owned();
        let visible =
            (0..self.device_count).map(|ordinal| Ok(self.properties(ordinal)?.uuid)).collect::<Result<Vec<_>>>()?;
        let Some(ordinal) = visible.iter().position(|known| bare(known) == bare(uuid)) else {
            fail!(DEVBOUND_ERROR_NO_SUCH_DEVICE, "no visible GPU has the UUID {uuid:?}; the driver sees {visible:?}");
        };
        Ok(ordinal as i32)
    }

    pub fn can_access_peer(&self, ordinal: i32, peer: i32) -> Result<bool> {
        let mut can = 0;
        // SAFETY: the pointer is to a local.
        unsafe { call!(self, cuDeviceCanAccessPeer(&mut can, ordinal, peer)) }.map(|()| can != 0)
    }
}
