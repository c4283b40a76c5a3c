//! Element types, and their numbers in PyTorch and DLPack.

use super::Result;

macro_rules! dtypes {
    ($($variant:ident: $name:literal, torch $torch:literal, dlpack $code:literal, $bits:literal bits;)*) => {
        #[derive(Clone, Copy, PartialEq, Eq, Hash, Debug, derive_more::Display)]
        #[display("{}", self.name())]
        pub enum DType { $($variant),* }

        impl DType {
            pub const ALL: &[DType] = &[$(Self::$variant),*];

            /// PyTorch's name for the type.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name),* }
            }

            /// The `ScalarType` number, which ExecuTorch shares with PyTorch.
            pub const fn torch(self) -> i32 {
                match self { $(Self::$variant => $torch),* }
            }

            /// DLPack's type code and width in bits.
            pub const fn dlpack(self) -> (u8, u8) {
                match self { $(Self::$variant => ($code, $bits)),* }
            }

            pub const fn from_dlpack(code: u8, bits: u8) -> Option<DType> {
                match (code, bits) { $(($code, $bits) => Some(Self::$variant),)* _ => None }
            }
        }
    };
}

dtypes! {
    Uint8: "uint8", torch 0, dlpack 1, 8 bits;
    Int8: "int8", torch 1, dlpack 0, 8 bits;
    Int16: "int16", torch 2, dlpack 0, 16 bits;
    Int32: "int32", torch 3, dlpack 0, 32 bits;
    Int64: "int64", torch 4, dlpack 0, 64 bits;
    Float16: "float16", torch 5, dlpack 2, 16 bits;
    Float32: "float32", torch 6, dlpack 2, 32 bits;
    Float64: "float64", torch 7, dlpack 2, 64 bits;
    Bool: "bool", torch 11, dlpack 6, 8 bits;
    Bfloat16: "bfloat16", torch 15, dlpack 4, 16 bits;
    Uint16: "uint16", torch 27, dlpack 1, 16 bits;
    Uint32: "uint32", torch 28, dlpack 1, 32 bits;
    Uint64: "uint64", torch 29, dlpack 1, 64 bits;
    Complex64: "complex64", torch 9, dlpack 5, 64 bits;
    Complex128: "complex128", torch 10, dlpack 5, 128 bits;
    Float8E4m3fn: "float8_e4m3fn", torch 24, dlpack 10, 8 bits;
    Float8E5m2: "float8_e5m2", torch 23, dlpack 12, 8 bits;
}

impl DType {
    pub fn from_torch(code: i32) -> Option<DType> {
        Self::ALL.iter().copied().find(|dtype| dtype.torch() == code)
    }

    pub fn from_name(name: &str) -> Option<DType> {
        Self::ALL.iter().copied().find(|dtype| dtype.name() == name)
    }

    /// Bytes in one element.
    pub const fn size(self) -> usize {
        self.dlpack().1 as usize / 8
    }

    /// The type that a file declares for `tensor` by its PyTorch number.
    pub(super) fn declared(code: i32, tensor: &str) -> Result<DType> {
        Self::from_torch(code)
            .ok_or_else(|| unsupported!("{tensor} has PyTorch scalar type {code}, which is not supported"))
    }
}
