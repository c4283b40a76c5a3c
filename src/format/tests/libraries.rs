use object::read::elf::{ElfFile64, ProgramHeader};
use object::{LittleEndian as LE, Object, ObjectSymbol, SymbolSection, elf};

use super::{assert_refused, model_library};
use crate::format::library::{Import, Library};

const ADDRESS: usize = 0x7f12_3456_7890;

/// A default package's library with `getenv` and `cudaMalloc` bound, and the libraries in `dropped` dropped.
fn bound_library(dropped: &[&str]) -> Vec<u8> {
    let mut bytes = model_library("pt2default-mlp");
    let resolve = |name: &str| matches!(name, "getenv" | "cudaMalloc").then_some(ADDRESS);
    let keep = |name: &str| !dropped.iter().any(|prefix| name.starts_with(prefix));
    for edit in Library::parse(&bytes).unwrap().binding_edits(resolve, keep).unwrap() {
        bytes[edit.offset..][..edit.bytes.len()].copy_from_slice(&edit.bytes);
    }
    bytes
}

/// The libraries of which the loader would require versions, found as it finds them.
fn versioned_libraries(bytes: &[u8]) -> Vec<&str> {
    let library = Library::parse(bytes).unwrap();
    let first = library.dynamic.iter().find(|entry| entry.d_tag.get(LE) == elf::DT_VERNEED);
    // In this library's first segment, an address is also a file offset.
    let entry = |offset: usize| (offset, object::from_bytes::<elf::Verneed<LE>>(&bytes[offset..]).unwrap().0);
    let entries = std::iter::successors(first.map(|first| entry(first.d_val.get(LE) as usize)), |&(offset, last)| {
        (last.vn_next.get(LE) != 0).then(|| entry(offset + last.vn_next.get(LE) as usize))
    });
    entries.map(|(_, need)| str::from_utf8(library.strings.get(need.vn_file.get(LE)).unwrap()).unwrap()).collect()
}

#[test]
fn a_library_lists_its_imports_and_kernels() {
    let bytes = model_library("et16-mlp");
    let library = Library::parse(&bytes).unwrap();
    assert!(library.imports().contains(&Import { name: "cuLaunchKernel", weak: false }));
    assert!(library.imports().contains(&Import { name: "__gmon_start__", weak: true }));
    let kernels = library.embedded_kernels();
    assert_eq!((kernels.len(), kernels[0].0), (3, "triton_poi_fused_1"));
}

#[test]
fn the_constants_range_holds_the_weights() {
    let bytes = model_library("pt2-stateful");
    let weights = &bytes[Library::parse(&bytes).unwrap().constants_range().unwrap()];
    assert_eq!(weights.len(), 2 * 16 * size_of::<f32>());
    let is_plausible = |weight: &[u8; 4]| (1e-4..5.0).contains(&f32::from_le_bytes(*weight).abs());
    assert!(weights.as_chunks().0.iter().all(is_plausible));
}

#[test]
fn bound_imports_become_local_absolute_symbols() {
    let bytes = bound_library(&[]);
    let file = ElfFile64::<LE>::parse(&bytes[..]).unwrap();
    let symbol = |name| file.dynamic_symbols().find(|symbol| symbol.name() == Ok(name)).unwrap();
    for bound in ["getenv", "cudaMalloc"].map(symbol) {
        assert_eq!((bound.section(), bound.address()), (SymbolSection::Absolute, ADDRESS as u64));
        assert!(bound.is_local());
    }
    assert!(symbol("cudaFree").is_undefined());
}

#[test]
fn inline_functions_become_local_and_the_interface_stays_exported() {
    let counts = |bytes: &[u8]| {
        let file = ElfFile64::<LE>::parse(bytes).unwrap();
        let functions =
            || file.dynamic_symbols().filter(|it| it.is_definition() && it.kind() == object::SymbolKind::Text);
        let is_interface = |name: &str| name.starts_with("AOTInductor");
        let interface = functions().filter(|it| it.is_global() && it.name().is_ok_and(is_interface));
        (functions().filter(|it| it.is_weak()).count(), interface.count())
    };
    let (inline, interface) = counts(&model_library("pt2default-mlp"));
    assert!(inline > 0 && interface > 0);
    assert_eq!(counts(&bound_library(&[])), (0, interface));
}

#[test]
fn a_bound_library_can_be_unloaded_and_leaves_stacks_alone() {
    let habits = |bytes: &[u8]| {
        let library = Library::parse(bytes).unwrap();
        let stack = library.segments.iter().find(|segment| segment.p_type(LE) == elf::PT_GNU_STACK).unwrap();
        let has_unique = library.symbols.iter().any(|(_, symbol)| symbol.st_bind() == elf::STB_GNU_UNIQUE);
        (has_unique, stack.p_flags(LE) != elf::PF_R | elf::PF_W)
    };
    assert_eq!(habits(&model_library("pt2default-mlp")), (true, true));
    assert_eq!(habits(&bound_library(&[])), (false, false));
}

#[test]
fn a_dropped_library_takes_its_version_requirements_with_it() {
    let bytes = bound_library(&["libtorch", "libcuda"]);
    assert_eq!(Library::parse(&bytes).unwrap().needed(), ["libstdc++.so.6", "libgcc_s.so.1", "libc.so.6"]);
    assert_eq!(versioned_libraries(&bytes), ["libgcc_s.so.1", "libc.so.6", "libstdc++.so.6"]);
    assert_eq!(versioned_libraries(&bound_library(&["libgcc"])), ["libc.so.6", "libstdc++.so.6"]);
    assert_eq!(versioned_libraries(&bound_library(&["libc."])), ["libgcc_s.so.1", "libstdc++.so.6"]);
    assert_eq!(versioned_libraries(&bound_library(&["libstdc"])), ["libgcc_s.so.1", "libc.so.6"]);
    assert!(versioned_libraries(&bound_library(&["lib"])).is_empty());
}

#[test]
fn a_library_for_another_platform_is_refused_as_such() {
    const MACHINE_OFFSET: usize = 18;
    const AARCH64: u8 = 183;
    let mut bytes = model_library("et16-mlp");
    bytes[MACHINE_OFFSET] = AARCH64;
    assert_refused(Library::parse(&bytes), "not an x86-64 shared library");
    assert_refused(Library::parse(b"MZ\x90\0"), "Windows");
}
