use std::io::{Cursor, Write};

use zip::write::{SimpleFileOptions, ZipWriter};

use super::{assert_refused, package, program, replaced};
use crate::format::pt2::Pt2;
use crate::format::{DType, Dim, Result, TensorSpec, wrapper_source};

fn inputs(model: &str) -> Vec<TensorSpec> {
    Pt2::parse(&package(model)).unwrap().model("model").unwrap().inputs.unwrap()
}

/// An archive with these files in the folder of a model called `net`.
fn archive(files: &[(&str, &str)]) -> Vec<u8> {
    let mut writer = ZipWriter::new(Cursor::new(Vec::new()));
    let stored = SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    for (name, contents) in files {
        writer.start_file(format!("any/data/aotinductor/net/{name}"), stored).unwrap();
        writer.write_all(contents.as_bytes()).unwrap();
    }
    writer.finish().unwrap().into_inner()
}

/// The inputs of a wrapper that checks each of `conditions` on a float32 input of its own, then runs `body`.
fn inputs_checked_by(conditions: &[&[&str]], body: &str) -> Result<Vec<TensorSpec>> {
    let mut source = String::new();
    for (index, conditions) in conditions.iter().enumerate() {
        source += &format!("static void check_input_{index}(\n ConstantHandle x{index} = h;\n");
        source += " x_expected_dtype = aoti_torch_dtype_float32();\n";
        source.extend(conditions.iter().map(|condition| format!(" if ({condition}) {{\n }}\n")));
        source += "}\n";
    }
    wrapper_source::inputs(&format!("{source}__check_inputs_outputs\n{body}")).map(Option::unwrap)
}

fn symbols(specs: &[TensorSpec]) -> Vec<Option<&str>> {
    specs.iter().map(|spec| spec.dims[0].symbol.as_deref()).collect()
}

#[test]
fn a_default_package_lists_its_cubins_beside_its_library() {
    let bytes = package("pt2default-mlp");
    let pt2 = Pt2::parse(&bytes).unwrap();
    assert_eq!(pt2.model_names(), ["model"]);
    let model = pt2.model("model").unwrap();
    assert!(bytes.as_ptr_range().contains(&model.library.as_ptr()));
    assert_eq!(model.kernels.iter().filter(|(name, _)| name.ends_with(".cubin") && !name.contains('/')).count(), 2);
    assert_eq!((model.weights_blob, model.proxied_operators.len()), (None, 0));
    assert_refused(pt2.model("other"), r#"["model"]"#);
}

#[test]
fn inputs_have_the_types_that_were_exported() {
    use DType::*;
    let dtypes: Vec<_> = inputs("pt2-dtypes").iter().map(|input| input.dtype).collect();
    assert_eq!(dtypes, [Float16, Bfloat16, Float64, Bool, Int8, Int16, Int32, Int64, Uint8]);
}

#[test]
fn inputs_have_the_shapes_and_layouts_that_were_exported() {
    let image = &inputs("pt2-channels-last")[0];
    assert_eq!((&image.dims[..], &image.dim_order[..]), (&[2, 12, 4, 5].map(Dim::fixed)[..], &[0, 2, 3, 1][..]));
    assert!(!image.on_host);
    assert_eq!(inputs("pt2default-convnet")[0].dim_order, [0, 1, 2, 3]);
    assert_eq!(inputs("pt2-views")[1].dims, []);
}

#[test]
fn inputs_that_share_a_dimension_share_its_symbol() {
    let specs = inputs("pt2-dynamic");
    let bounds: Vec<_> = specs.iter().map(|spec| (spec.dims[0].min, spec.dims[0].max)).collect();
    assert_eq!(bounds, [(0, 64), (0, 64), (0, 256)]);
    let [Some(x), Some(y), Some(z)] = symbols(&specs)[..] else { panic!("a symbol is missing in {specs:?}") };
    assert!(x == y && x != z);
}

#[test]
fn a_size_that_could_repeat_either_of_two_gets_a_symbol_only_from_an_assertion() {
    let checks: [&[&str]; 3] = [&["x0_size[0] > 9"], &["x1_size[0] > 9"], &["x2_size[0] > 9"]];
    let variables = "int64_t s1 = x0_size[0];\nint64_t s2 = x1_size[0];\n";
    assert_eq!(symbols(&inputs_checked_by(&checks, variables).unwrap()), [Some("s1"), Some("s2"), None]);
    let asserted = format!(r#"{variables}if (on()) {{ assert_size_stride(x2, {{s2, }}, {{1L, }}, "input"); }}"#);
    assert_eq!(symbols(&inputs_checked_by(&checks, &asserted).unwrap()), [Some("s1"), Some("s2"), Some("s2")]);
}

#[test]
fn an_input_compiled_with_gaps_is_refused() {
    assert_refused(inputs_checked_by(&[&["4 != x0_size[0]", "2 != x0_stride[0]"]], ""), "gaps");
}

#[test]
fn a_package_without_source_still_gives_its_weights_and_proxied_operators() {
    let nodes = r#"{"nodes": [{"node": {"target": "aten::det"}}, {"node": {"target": "aten::det"}}]}"#;
    let bytes = archive(&[("a.wrapper.so", "code"), ("a.wrapper_weights.blob", "data"), ("a.wrapper.json", nodes)]);
    let model = Pt2::parse(&bytes).unwrap().model("net").unwrap();
    assert_eq!((model.inputs, model.weights_blob), (None, Some(&b"data"[..])));
    assert_eq!(model.proxied_operators, ["aten::det"]);
}

#[test]
fn an_unusable_package_is_refused_with_the_cause() {
    let load = |bytes: &[u8]| Pt2::parse(bytes)?.model("net").map(drop);
    let sound = archive(&[("a.so", "code")]);
    assert_refused(load(&program("et16-mlp")), "not a zip archive");
    assert_refused(load(&replaced(&sound, b"aotinductor", b"constants/x")), "no compiled model");
    assert_refused(load(&archive(&[("a.wrapper.cpp", "")])), "no compiled Linux library");
    assert_refused(load(&replaced(&sound, b"code", b"coda")), "CRC-32");

    const METHOD_IN_DIRECTORY_ENTRY: usize = 10;
    const DEFLATE: u8 = 8;
    let mut compressed = sound.clone();
    compressed[sound.windows(4).position(|mark| mark == b"PK\x01\x02").unwrap() + METHOD_IN_DIRECTORY_ENTRY] = DEFLATE;
    assert_refused(load(&compressed), "a.so is compressed");
}
