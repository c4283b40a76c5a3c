//! Small files that ask for much work or memory. Without its limit, each would take minutes or end the process.

use std::io::{Cursor, Write};

use itertools::Itertools;
use object::LittleEndian as LE;
use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, SectionHeader};

use super::{assert_refused, model_library, program};
use crate::format::library::Library;
use crate::format::pt2::Pt2;
use crate::format::pte::Pte;
use crate::format::ptx_text::text_of;
use crate::format::{archive, nesting, pickle, wrapper_sizes};

fn zipped(members: impl Iterator<Item = (String, Vec<u8>)>) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let options = zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    for (path, bytes) in members {
        archive.start_file(path, options).unwrap();
        archive.write_all(&bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

fn word(bytes: &[u8], at: usize) -> usize {
    u32::from_le_bytes(*bytes[at..].first_chunk().unwrap()) as usize
}

fn set_word(bytes: &mut [u8], at: usize, value: usize) {
    bytes[at..][..4].copy_from_slice(&(value as u32).to_le_bytes());
}

#[test]
fn an_archive_with_a_vast_directory_too_many_models_or_members_that_overlap_is_refused() {
    let long_names = zipped((0..300).map(|index| (format!("{index:060000}"), Vec::new())));
    assert_refused(Pt2::parse(&long_names), "directory");
    let models = zipped((0..300).map(|index| (format!("data/aotinductor/{index}/model.so"), Vec::new())));
    assert_refused(Pt2::parse(&models), "300 models, over the limit of 256");

    let mut overlapping = zipped([("a".into(), vec![7; 9000]), ("b".into(), Vec::new())].into_iter());
    let second = memchr::memmem::rfind(&overlapping, b"PK\x01\x02").unwrap();
    for (field, value) in [(20, 9000), (24, 9000), (42, 0)] {
        set_word(&mut overlapping, second + field, value);
    }
    assert_refused(archive::members(&overlapping, Cursor::new(&overlapping)), "overlap");
}

/// Appends a vector whose `count` entries are all one table of the file, and makes the field at `field` lead to it.
/// Offsets only lead forwards, so a second copy of the file follows.
fn repeat_first_entry(bytes: &[u8], field: usize, count: usize) -> Vec<u8> {
    let entry = field + word(bytes, field) + 4;
    let vector = bytes.len().next_multiple_of(16);
    let copy = (vector + 4 + 4 * count).next_multiple_of(16);
    let mut longer = bytes.to_vec();
    longer.resize(copy, 0);
    longer.extend(bytes);
    set_word(&mut longer, field, vector - field);
    set_word(&mut longer, vector, count);
    for place in (0..count).map(|index| vector + 4 + 4 * index) {
        set_word(&mut longer, place, copy + entry + word(bytes, entry) - place);
    }
    longer
}

fn field_of(bytes: &[u8], table: usize, slot: usize) -> usize {
    let vtable = (table as i64 - i64::from(word(bytes, table) as i32)) as usize;
    table + (word(bytes, vtable + 4 + 2 * slot) & 0xffff)
}

#[test]
fn a_program_that_lists_one_table_many_times_is_refused() {
    let (plans, values) = (1, 2);
    let sound = program("et16-mlp");
    let methods = field_of(&sound, word(&sound, 0), plans);
    assert_refused(Pte::parse(&repeat_first_entry(&sound, methods, 2000)), "2000 methods, over the limit of 1024");

    let first = methods + word(&sound, methods) + 4;
    let many_values = repeat_first_entry(&sound, field_of(&sound, first + word(&sound, first), values), 200_000);
    Pte::parse(&many_values).unwrap();
    assert_refused(
        Pte::parse(&repeat_first_entry(&many_values, methods, 1000)),
        "entries in its methods, over the limit",
    );
}

#[test]
fn a_library_whose_names_have_no_end_is_refused() {
    let mut bytes = model_library("et16-mlp");
    let header = FileHeader64::<LE>::parse(&*bytes).unwrap();
    let sections = header.section_headers(LE, &*bytes).unwrap();
    let symbols = sections.iter().find(|section| section.sh_type(LE) == elf::SHT_DYNSYM).unwrap();
    let strings = header.e_shoff(LE) as usize + symbols.sh_link(LE) as usize * size_of_val(symbols);
    let (offset, size, end) = (24, 32, bytes.len());
    set_word(&mut bytes, strings + offset, end);
    set_word(&mut bytes, strings + size, 1 << 20);
    bytes.resize(end + (1 << 20) - 1, b'a');
    bytes.push(0);
    assert_refused(Library::parse(&bytes), "bytes in a symbol, over the limit of 65536");
}

#[test]
fn a_fatbin_inside_a_fatbin_is_not_followed() {
    const LAYER: usize = 64;
    const DEPTH: usize = 100_000;
    let mut bytes = vec![0; LAYER * DEPTH];
    for (layer, inside) in bytes.chunks_mut(LAYER).zip((0..DEPTH).rev()) {
        for (at, value) in
            [(0, 0xba55_ed50), (4, 16 << 16), (8, 48 + LAYER * inside), (16, 1), (20, 48), (24, LAYER * inside)]
        {
            set_word(layer, at, value);
        }
    }
    assert_eq!(text_of(&bytes, Some(90)), None);
}

#[test]
fn a_pickle_that_is_too_long_for_one_tensor_is_refused() {
    assert_refused(pickle::storage(&b"\x8c\0".repeat(1 << 20)), "bytes in a weight's pickle, over the limit");
}

#[test]
fn a_key_that_is_too_long_for_a_path_leaves_the_outputs_numbered() {
    let leaf = r#"{"type": null, "children_spec": []}"#;
    let spec =
        format!(r#"[1, {{"type": "dict", "context": "[\"{}\"]", "children_spec": [{leaf}]}}]"#, "k".repeat(5000));
    assert_eq!(nesting::of_outputs(Some(&spec), 1, 0), ["output0"]);
}

fn run_impl(body: &str) -> String {
    format!("AOTInductorModel::run_impl(\n{body}\n}} // AOTInductorModel::run_impl")
}

#[test]
fn sizes_that_are_defined_through_an_endless_chain_are_not_read() {
    let chain = (1..200_000).map(|index| format!("int64_t s{index} = s{} + 1;", index - 1)).join("\n");
    let source = run_impl(&format!("int64_t s0 = x_size[0];\n{chain}"));
    assert!(wrapper_sizes::stated_sizes(&source, &["x"]).is_none_or(|stated| stated.symbols.len() < 100));
    let many = (0..200_000).map(|index| format!("int64_t s{index} = x_size[0] + {index};")).join("\n");
    assert!(wrapper_sizes::stated_sizes(&run_impl(&many), &["x"]).is_none());
}
