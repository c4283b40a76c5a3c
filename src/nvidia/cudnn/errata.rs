//! What cuDNN offers but is known to get wrong. The engines are those that PyTorch 2.16 bans, and the versions without
//! attention are those that NVIDIA's front end 1.35 refuses.

/// All that decides which engines are unsafe for a convolution.
#[derive(Clone, Copy)]
pub struct Setting {
    /// Such as 92301 for 9.23.1.
    pub version: usize,
    pub architecture: u32,
    pub dimensions: usize,
    /// cuDNN computes such a convolution as the gradient of a plain one, with other engines.
    pub is_transposed: bool,
}

impl Setting {
    /// `engine` is its global index.
    pub fn bans(self, engine: i64) -> bool {
        let is_volume = self.dimensions == 3;
        // These engines may call a kernel of cuBLASLt that reads out of bounds there.
        let is_on_sm_120 = self.architecture / 10 == 12 && self.version >= 92300;
        match (self.is_transposed, engine) {
            (false, 23) => is_volume && (90800..91500).contains(&self.version),
            (false, 5) => (92301..92400).contains(&self.version),
            (false, 58) | (true, 63) => is_on_sm_120,
            (true, 23) => is_volume,
            _ => false,
        }
    }
}

pub fn has_sound_attention(version: usize) -> bool {
    !(91000..=91001).contains(&version)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn banned(version: usize, architecture: u32, dimensions: usize, is_transposed: bool) -> Vec<i64> {
        (0..100).filter(|&engine| Setting { version, architecture, dimensions, is_transposed }.bans(engine)).collect()
    }

    #[test]
    fn an_engine_is_banned_only_where_it_is_known_to_be_wrong() {
        let forward_volumes = [90701, 90800, 91401, 91500].map(|version| banned(version, 90, 3, false));
        assert_eq!(forward_volumes, [&[][..], &[23], &[23], &[]]);
        let forward_images = [91000, 92300, 92301, 92400].map(|version| banned(version, 90, 2, false));
        assert_eq!(forward_images, [&[][..], &[], &[5], &[]]);
        assert_eq!([banned(92900, 90, 3, true), banned(92900, 90, 2, true)], [&[23][..], &[]]);
        assert_eq!([banned(92900, 120, 2, false), banned(92900, 120, 2, true)], [[58], [63]]);
        assert!(banned(92200, 120, 2, false).is_empty());
    }
}
