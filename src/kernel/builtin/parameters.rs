//! The parameters of our kernels: one struct each, declared alike here and in the kernel's source.

use smallvec::SmallVec;

use crate::kernel::Packed;

/// A pointer that the kernel only reads through. It may be null.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub struct Reads(pub usize);

/// A pointer that the kernel may write through. It may be null.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub struct Writes(pub usize);

/// Room for a random seed, which is filled in when the launch is queued.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub struct Seed(u64);

/// Declares [`Guard`], whose fields are also the parameters that a model's guarded kernel has after its own.
macro_rules! guard {
    ($($field:ident),*) => {
        /// `guard.cuh` describes its fields. They are filled in when the launch is queued.
        #[derive(Clone, Copy, Default, bytemuck::NoUninit)]
        #[repr(C)]
        pub struct Guard { $(pub $field: u64),* }

        impl Guard {
            pub const PTX_PARAMETERS: &str = concat!($(".param .u64 guard_", stringify!($field), ";"),*);
        }

        #[test]
        fn a_guard_is_laid_out_as_in_the_cuda_source() {
            assert_eq!(declared_fields(include_str!("guard.cuh"), "Guard"), [$(concat!(stringify!($field), ": u64")),*]);
        }
    };
}

guard!(failure, is_spoiled, report, kernel);

#[derive(Clone, Copy)]
pub struct PointerSlot {
    /// In the packed bytes.
    pub offset: usize,
    pub address: usize,
    pub is_written: bool,
}

#[derive(Default)]
pub struct Arguments {
    pub bytes: Packed,
    /// Those that are not null.
    pub pointers: SmallVec<[PointerSlot; 8]>,
    /// Where in the bytes a [`Seed`] is.
    pub seed: Option<usize>,
    /// The same for a [`Guard`].
    pub guard: Option<usize>,
}

impl Arguments {
    fn add_pointer(&mut self, address: usize, is_written: bool) {
        if address != 0 {
            self.pointers.push(PointerSlot { offset: self.bytes.len(), address, is_written });
        }
        self.bytes.extend_from_slice(&address.to_ne_bytes());
    }
}

pub trait Parameter {
    fn append_to(&self, arguments: &mut Arguments);
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl Parameter for $type {
            fn append_to(&self, arguments: &mut Arguments) {
                arguments.bytes.extend_from_slice(&self.to_ne_bytes());
            }
        }
    )*};
}

numbers!(i32, u32, i64, u64, f32, f64);

impl Parameter for Reads {
    fn append_to(&self, arguments: &mut Arguments) {
        arguments.add_pointer(self.0, false);
    }
}

impl Parameter for Writes {
    fn append_to(&self, arguments: &mut Arguments) {
        arguments.add_pointer(self.0, true);
    }
}

impl Parameter for Seed {
    fn append_to(&self, arguments: &mut Arguments) {
        arguments.seed = Some(arguments.bytes.len());
        self.0.append_to(arguments);
    }
}

impl Parameter for Guard {
    fn append_to(&self, arguments: &mut Arguments) {
        arguments.guard = Some(arguments.bytes.len());
        arguments.bytes.extend_from_slice(bytemuck::bytes_of(self));
    }
}

impl<T: Parameter, const N: usize> Parameter for [T; N] {
    fn append_to(&self, arguments: &mut Arguments) {
        self.iter().for_each(|element| element.append_to(arguments));
    }
}

/// Declares structs without padding, and a test that the CUDA file has the same fields in the same order.
macro_rules! parameters {
    ($file:literal: $($visibility:vis struct $name:ident { $($field:ident: $type:ty),* $(,)? })*) => {
        $(
            #[derive(Clone, Copy, Default)]
            #[repr(C)]
            $visibility struct $name { $(pub $field: $type),* }

            const _: () = assert!(size_of::<$name>() == 0 $(+ size_of::<$type>())*, "a parameter has padding");

            impl $crate::kernel::Parameter for $name {
                fn append_to(&self, arguments: &mut $crate::kernel::Arguments) {
                    $($crate::kernel::Parameter::append_to(&self.$field, arguments);)*
                }
            }
        )*

        #[test]
        fn the_parameters_are_laid_out_as_in_the_cuda_source() {
            $(assert_eq!(
                $crate::kernel::declared_fields(include_str!($file), stringify!($name)),
                [$(concat!(stringify!($field), ": ", stringify!($type))),*]
            );)*
        }
    };
}

pub(crate) use parameters;

/// The fields of a struct in CUDA source, spelled as in Rust.
#[cfg(test)]
pub fn declared_fields(source: &str, name: &str) -> Vec<String> {
    let code: String = source.lines().flat_map(|line| line.split("//").take(1)).collect();
    let (_, after) = code.split_once(&format!("struct {name} {{")).expect("the source declares the struct");
    let statements = after.split_once('}').expect("the struct ends").0.split(';');
    let mut fields = Vec::new();
    for (kind, names) in statements.filter_map(|statement| statement.trim().split_once(' ')) {
        fields.extend(names.split(',').map(|name| match name.trim().split_once('[') {
            Some((name, count)) => format!("{name}: [{kind}; {count}"),
            None => format!("{}: {kind}", name.trim()),
        }));
    }
    fields
}
