//! Every parser of the library survives seeded damage to real files. Each function here gives one all that a load would,
//! and says whether the bytes were accepted, so a fuzzer can call it too.

use std::collections::BTreeMap;
use std::io::Cursor;

use index_vec::IndexVec;
use itertools::Itertools;
use testkit::mutation::survives_damage;

use crate::aoti::{parse_proxy_calls, reads_of_inputs};
use crate::format::expression::Expression;
use crate::format::library::{self, Library};
use crate::format::pt2::Pt2;
use crate::format::ptd::{self, Ptd};
use crate::format::pte::Pte;
use crate::format::ptx_text::text_of;
use crate::format::stated::{self, Stated};
use crate::format::{DType, archive, image, nesting, payload, pickle, safetensors, saved_state, shard_index};
use crate::format::{wrapper_sizes, wrapper_source};
use crate::kernel::code::{following, guarding, waiting, writes};
use crate::loops::emit::{Body, Launch, Machine};
use crate::loops::{self, Call, Given, Passed, Sources};
use crate::signature::{Condition, Declarations};

fn read_program(bytes: &[u8]) -> bool {
    let Ok(program) = Pte::parse(bytes) else { return false };
    std::hint::black_box((program.constants().count(), program.payloads().count()));
    program.computing_methods().into_iter().all(|name| {
        std::hint::black_box(program.nesting(name));
        program.method(name).is_ok_and(|method| read_payload(method.payload))
    })
}

fn read_payload(bytes: &[u8]) -> bool {
    payload::parse(bytes, "forward").is_ok()
}

fn read_weights(bytes: &[u8]) -> bool {
    Ptd::parse(bytes).is_ok_and(|weights| weights.entries().all(|(key, _)| ptd::weight_name(key).is_some()))
}

fn read_package(bytes: &[u8]) -> bool {
    let unpack = |package: &Pt2| {
        let (members, mut unpacked) = (package.members_for("model")?, Vec::new());
        let room = archive::unpacked_bytes(&members)?;
        archive::unpack(&members, Cursor::new(bytes), &mut unpacked)?;
        assert!(unpacked.len() <= room);
        Pt2::parse(&unpacked)?.model("model").map(drop)
    };
    Pt2::parse(bytes).is_ok_and(|package| unpack(&package).is_ok())
}

fn read_library(bytes: &[u8]) -> bool {
    library::outline(bytes, |_| Ok::<_, ()>(())).unwrap();
    let Ok(library) = Library::parse(bytes) else { return false };
    std::hint::black_box((library.surely_needs_avx512(), library.appended_bytes(), library.maps_itself()));
    assert!(library.code_ranges().all(|range| bytes.get(range).is_some()));
    library.binding_edits(|_| Some(1), |name| name != "libc.so.6").is_ok()
}

fn read_image(bytes: &[u8]) -> bool {
    std::hint::black_box((guarding::may_assert(bytes), waiting::waiting_ptx(bytes, 90)));
    image::parse(bytes).is_ok()
}

fn read_ptx(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let kernel = text.split_once(".entry ").and_then(|(_, rest)| rest.split('(').next()).unwrap_or_default();
    std::hint::black_box((writes::written_parameters(&text, kernel), following::is_safe_on_any_data(&text, kernel)));
    read_image(bytes) & ptx::Module::parse(&text).is_ok_and(|module| guarding::guarded(&module, kernel).is_ok())
}

/// With the Triton sources in it.
fn read_wrapper(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    std::hint::black_box((wrapper_source::text_member(&text, "in_spec"), wrapper_source::output_count(&text)));
    let Ok(Some(inputs)) = wrapper_source::inputs(&text) else { return false };
    let names = Vec::from_iter(inputs.iter().map(|input| &*input.name));
    let reads =
        reads_of_inputs(&text, &Sources::in_wrapper(&text), &names, |axis| Some(211 + 12 * axis.1.min(9) as i64));
    wrapper_sizes::stated_sizes(&text, &names).is_some() && !reads.is_empty()
}

/// Whatever is read must also survive its proof and its emission.
fn read_kernels(bytes: &[u8]) -> bool {
    let sources = Sources::in_wrapper(&String::from_utf8_lossy(bytes));
    let kernels = Vec::from_iter(sources.names().filter_map(|name| sources.kernel(name).ok()));
    for (kernel, size) in kernels.iter().cartesian_product([0, 48, 4099, i64::MAX]) {
        let given = |it: &loops::Parameter| if it.is_pointer { Given::Tensor(0..4096) } else { Given::Number(size) };
        std::hint::black_box((
            kernel.to_string(),
            loops::prove(kernel, &kernel.parameters.iter().map(given).collect::<IndexVec<_, _>>()).is_ok(),
        ));
        let passed =
            |it: &loops::Parameter| if it.is_pointer { Passed::Tensor { operand: 0 } } else { Passed::Number(size) };
        let call = Call { kernel: (*kernel).clone(), arguments: kernel.parameters.iter().map(passed).collect() };
        let gpu = Machine { architecture: 90, multiprocessors: 8, shared_bytes: 1 << 16 };
        let launch = Launch {
            bodies: vec![Body::Kernel(call)],
            misalignments: vec![0],
            ready_operands: Vec::new(),
            guard: None,
            gpu,
        };
        std::hint::black_box(loops::emit::emit("k", &launch).is_ok());
    }
    !kernels.is_empty()
}

fn read_expression(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let Some(expression) = Expression::parse(&text) else { return false };
    std::hint::black_box(([0, 7, i64::MAX].map(|size| expression.value(&|_| Some(size))), expression.to_string()));
    true
}

fn read_declarations(bytes: &[u8]) -> bool {
    Declarations::parse(&String::from_utf8_lossy(bytes)).is_ok()
}

fn read_stated_signature(bytes: &[u8]) -> bool {
    let reads = |text: &String| Condition::parse(text).map(|it| it.check(&|_| Some(i64::MAX))).is_some();
    Stated::parse(bytes).is_ok_and(|stated| stated.guards.iter().all(reads))
}

fn read_nesting(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    assert_eq!(nesting::of_outputs(Some(&text), 3, 1).len(), 3);
    nesting::of_inputs(Some(&text), &["arg0_1", "arg1_1", "arg3_1", "arg4_1"]).concat().contains("gain")
}

fn read_pickle(bytes: &[u8]) -> bool {
    pickle::storage(bytes).is_ok()
}

fn read_views(bytes: &[u8]) -> bool {
    let storage = pickle::storage(b"ctorch._utils\n_rebuild_tensor_v2\nctorch\nFloatStorage\nc0\ncpu\n.").unwrap();
    pickle::views(bytes).is_ok_and(|views| views.into_iter().all(|view| view.of(&storage, 1 << 20).is_ok()))
}

fn read_proxy_calls(bytes: &[u8]) -> bool {
    parse_proxy_calls(bytes).is_ok()
}

/// It is safetensors too.
fn read_state(bytes: &[u8]) -> bool {
    saved_state::parse(bytes).is_ok()
}

fn read_shard_index(bytes: &[u8]) -> bool {
    let names_shards = |shards: shard_index::Shards| shards.keys().all(|name| shard_index::is_named_as_shard(name));
    shard_index::is_index(bytes) && shard_index::parse(bytes).is_ok_and(names_shards)
}

fn fixture(name: &str, file: &str) -> Vec<u8> {
    std::fs::read(testkit::stage::model(name).join(file)).unwrap()
}

fn member_of(archive: &[u8], ending: &str) -> Vec<u8> {
    let members = archive::members(archive, Cursor::new(archive)).unwrap();
    members.iter().find(|member| member.path.ends_with(ending)).unwrap().stored.to_vec()
}

fn member(name: &str, ending: &str) -> Vec<u8> {
    member_of(&fixture(name, "model.pt2"), ending)
}

#[test]
fn executorchs_files_survive_damage() {
    for name in ["et12-mlp", "et16-methods", "et16-inplace"] {
        survives_damage(&fixture(name, "model.pte"), 500, read_program);
    }
    let program = fixture("et16-variants", "model.pte");
    survives_damage(Pte::parse(&program).unwrap().method("forward").unwrap().payload, 2000, read_payload);
    survives_damage(&fixture("et16-mlp", "aoti_cuda_blob.ptd"), 2000, read_weights);
}

#[test]
fn a_package_and_its_lists_survive_damage() {
    let mut small = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for name in ["model.so", "kernel.cubin", "model_weights.blob"] {
        small.start_file(format!("data/aotinductor/model/{name}"), zip::write::SimpleFileOptions::default()).unwrap();
        std::io::Write::write_all(&mut small, name.repeat(9).as_bytes()).unwrap();
    }
    survives_damage(&small.finish().unwrap().into_inner(), 1000, read_package);
    survives_damage(&member("pt2default-custom", ".wrapper.json"), 1000, read_proxy_calls);
    survives_damage(&member("pt2default-pickled", "weights_config.json"), 2000, read_views);
    survives_damage(&member_of(&member("pt2default-pickled", "weight_0"), "data.pkl"), 2000, read_pickle);
    let source = String::from_utf8(member("pt2default-python-values", ".wrapper.cpp")).unwrap();
    survives_damage(wrapper_source::text_member(&source, "in_spec").unwrap().as_bytes(), 2000, read_nesting);
}

#[test]
fn libraries_and_kernels_survive_damage() {
    let library = member("pt2-stateful", ".so");
    survives_damage(&library, 300, read_library);
    survives_damage(Library::parse(&library).unwrap().embedded_kernels()[0].1, 500, read_image);
    let cubin = member("pt2default-token-lookup", ".cubin");
    survives_damage(&cubin, 500, read_image);
    survives_damage(text_of(&cubin, Some(90)).unwrap().as_bytes(), 300, read_ptx);
}

#[test]
fn generated_kernels_survive_damage() {
    for name in ["pt2default-indexing", "pt2default-reductions", "pt2default-mathematics", "pt2default-torch216-tma"] {
        let wrapper = String::from_utf8(member(name, ".wrapper.cpp")).unwrap();
        let sources = Sources::in_wrapper(&wrapper);
        for kernel in sources.names().filter_map(|name| sources.text(name)) {
            survives_damage(format!("async_compile.triton('{kernel}").as_bytes(), 10, read_kernels);
        }
    }
}

#[test]
fn generated_sources_and_declarations_survive_damage() {
    for name in ["pt2default-scrambled", "pt2default-torch216-derived"] {
        survives_damage(&member(name, ".wrapper.cpp"), 100, read_wrapper);
    }
    survives_damage(
        b"std::max(-1L, c10::div_floor_integer(s1 * s1, 2L)) % ((1.0/7.0)*x_size[0] - 3)",
        3000,
        read_expression,
    );
    survives_damage(b"input1[0] = 2 * input0[0] // 3; input0.order = 2, 1, 0\ninput0[1] >= 1", 2000, read_declarations);
    let metadata: BTreeMap<String, String> =
        serde_json::from_slice(&member("exported-windows", ".wrapper_metadata.json")).unwrap();
    survives_damage(metadata[stated::KEY].as_bytes(), 1000, read_stated_signature);
}

#[test]
fn saved_states_and_checkpoints_survive_damage() {
    let origin = saved_state::Origin { model: "m".into(), weights: BTreeMap::from([("w".into(), 7)]) };
    let entries = [safetensors::Entry { name: "total".into(), dtype: DType::Float32, shape: vec![2, 3] }];
    let data = [1; 24];
    survives_damage(&[&saved_state::header(&origin, 5, &entries, &data), &data[..]].concat(), 2000, read_state);
    let index =
        br#"{"weight_map": {"a": "model-00001-of-00002.safetensors", "b": "model-00002-of-00002.safetensors"}}"#;
    survives_damage(index, 2000, read_shard_index);
}
