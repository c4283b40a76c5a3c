//! The checksums that model files carry.

use sha2::{Digest as _, Sha256};

use super::Result;

#[derive(Clone, Copy, PartialEq, derive_more::Display)]
pub enum Digest {
    #[display("{}", hex::encode(_0))]
    Sha256([u8; 32]),
    #[display("{_0:08x}")]
    Crc32(u32),
}

pub enum Hasher {
    Sha256(Sha256),
    Crc32(crc32fast::Hasher),
}

impl Digest {
    pub fn sha256_from_hex(text: &str) -> Option<Self> {
        let mut bytes = [0; 32];
        hex::decode_to_slice(text, &mut bytes).ok().map(|()| Self::Sha256(bytes))
    }

    /// The digest that ExecuTorch's exporter has put into a key of its named data, if any.
    pub fn in_key(key: &str) -> Option<Self> {
        let of_blob = ["_so_blob", "_weights_blob"].iter().find_map(|suffix| key.strip_suffix(suffix));
        of_blob.or(key.rsplit_once(':').map(|(_, last)| last)).and_then(Self::sha256_from_hex)
    }

    pub fn hasher(self) -> Hasher {
        match self {
            Self::Sha256(_) => Hasher::Sha256(Sha256::new()),
            Self::Crc32(_) => Hasher::Crc32(crc32fast::Hasher::new()),
        }
    }

    /// Whether pieces can be hashed apart, and joined with [`Hasher::followed_by`].
    pub fn can_be_split(self) -> bool {
        matches!(self, Self::Crc32(_))
    }

    /// `hasher` has been given all the bytes of `subject`.
    pub fn compare(self, hasher: Hasher, subject: &str) -> Result<()> {
        let (kind, actual) = match hasher {
            Hasher::Sha256(hasher) => ("SHA-256", Self::Sha256(hasher.finalize().into())),
            Hasher::Crc32(hasher) => ("CRC-32", Self::Crc32(hasher.finalize())),
        };
        if actual != self {
            return Err(malformed!("{subject} is corrupt: its {kind} is {actual}, not {self}"));
        }
        Ok(())
    }

    pub fn verify(self, bytes: &[u8], subject: &str) -> Result<()> {
        let mut hasher = self.hasher();
        hasher.update(bytes);
        self.compare(hasher, subject)
    }
}

impl Hasher {
    pub fn followed_by(self, next: Self) -> Self {
        let (Self::Crc32(mut both), Self::Crc32(next)) = (self, next) else { unreachable!("only a CRC is split") };
        both.combine(&next);
        Self::Crc32(both)
    }

    pub fn update(&mut self, bytes: &[u8]) {
        match self {
            Self::Sha256(hasher) => hasher.update(bytes),
            Self::Crc32(hasher) => hasher.update(bytes),
        }
    }
}
