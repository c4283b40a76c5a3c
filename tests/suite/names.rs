//! The names that a file has for its inputs and outputs, and the exporter's metadata.

use devbound::{LoadOptions, Program, Tensor, TensorInfo, inspect};
use serde_json::{Value, json};

use crate::support::*;

pub fn leaf() -> Value {
    json!({ "type": null, "context": null, "children_spec": [] })
}

/// As PyTorch writes it, with the context as JSON in a string.
pub fn node(kind: &str, context: Value, children: &[Value]) -> Value {
    json!({ "type": kind, "context": context.to_string(), "children_spec": children })
}

pub fn dictionary(keys: Value, children: &[Value]) -> Value {
    node("builtins.dict", keys, children)
}

fn tuple(children: &[Value]) -> Value {
    node("builtins.tuple", Value::Null, children)
}

/// For the toy decoder.
pub fn set_spec(variable: &str, root: &Value) {
    unsafe { std::env::set_var(variable, json!([1, root]).to_string()) };
}

/// et16-methods, whose `peek` has become a method that only states `contents`, as a value of that kind.
fn with_constant_method(name: &str, kind: u8, contents: &[u8]) -> Vec<u8> {
    let mut file = std::fs::read(Fixture::load("et16-methods").model).unwrap();
    let word = |at: usize| u32::from_le_bytes(*file[at..].first_chunk().unwrap()) as usize;
    let (root, start) = (word(0), file.len().next_multiple_of(8));
    let field = root + (word(root.wrapping_add_signed(-(word(root) as i32 as isize)) + 6) & 0xffff);
    let second_plan = field + word(field) + 8;
    let halves = |halves: &[u16]| Vec::from_iter(halves.iter().flat_map(|half| half.to_le_bytes()));
    let words = |words: &[u32]| Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
    let tables = [
        // At 0 the plan's slots, and at 16 the plan: its name, its values and its outputs.
        halves(&[14, 16, 4, 0, 8, 0, 12, 0]),
        words(&[16, 60 + contents.len() as u32, 8, 12]),
        // At 32 the one value, and at 40 the one output.
        words(&[1, 20, 1, 0]),
        // At 48 that value's slots, and at 56 the value: its kind, and what it holds.
        halves(&[8, 12, 4, 8]),
        words(&[8, kind.into(), 12]),
        // At 68 the slots of that, and at 76 the thing itself.
        halves(&[6, 12, 4, 0]),
        words(&[8]),
        contents.into(),
        words(&[name.len() as u32]),
        name.into(),
    ];
    file[second_plan..][..4].copy_from_slice(&((start + 16 - second_plan) as u32).to_le_bytes());
    file.resize(start, 0);
    [file, tables.concat()].concat()
}

cases!(
    #[needs(Sm90)]
    fn keywords_name_their_inputs_among_python_values_and_the_released_names_stay() {
        let model = Model::load(start(), "pt2default-python-values");
        let describe = |info: devbound_tensor_info| [text(info.name), text(info.path)];
        let input = |index| {
            describe(get_sized(|info| unsafe { devbound_program_get_input(model.gpu, model.handle, index, info) }))
        };
        let expected = [["arg0_1", "input0"], ["arg2_1", "input1"], ["arg4_1", "gain"], ["arg5_1", "shift"]];
        assert_eq!([0, 1, 2, 3].map(input), expected);
        let none = get_sized(|info| unsafe { devbound_program_get_output(model.gpu, model.handle, 2, info) });
        assert_eq!(describe(none), ["", "output2"]);
    }

    #[needs(Sm90)]
    fn a_refusal_names_the_input_by_its_path() {
        let (gpu, stream) = open_gpu();
        let program = Program::load(&gpu, Fixture::load("pt2default-python-values").model).unwrap();
        let mut shapes = program.input_shapes(&[None; 4]).unwrap();
        shapes[2].push(3);
        let shapes = Vec::from_iter(shapes.iter().map(Vec::as_slice));
        let tensor = |(input, shape): (&TensorInfo, &&[i64])| Tensor::new(&stream, input.dtype, shape).unwrap();
        let tensors = Vec::from_iter(program.inputs().unwrap().iter().zip(&shapes).map(tensor));
        for (function, refusal) in [
            ("run", program.run(&Vec::from_iter(tensors.iter().map(Tensor::view)), &stream).unwrap_err()),
            ("output_shapes", program.output_shapes(&shapes).unwrap_err()),
            ("prepare", program.prepare(&shapes, 1).unwrap_err()),
        ] {
            let start = format!("Program::{function}: input 2 (gain) is float32");
            assert!(refusal.to_string().starts_with(&start), "{refusal}");
        }
    }

    fn paths_follow_dictionaries_classes_and_sequences() {
        let ((gpu, _), package) = (open_gpu(), Decoder::new(1).package());
        let interface =
            || LoadOptions::new().method("decode").load_bytes(&gpu, &package, None).unwrap().interface().unwrap();
        assert_eq!([interface().input_paths, interface().output_paths].concat(), ["tokens", "positions", "logits"]);

        let (none, pair) = (dictionary(json!([]), &[]), [leaf(), leaf()]);
        let defaults = json!({ "type": "collections.defaultdict", "context": { "dict_context": ["a", 7] }, "children_spec": pair });
        for (positional, keywords, expected) in [
            (tuple(&[leaf()]), dictionary(json!(["mask"]), &[leaf()]), ["input0", "mask"]),
            (tuple(&[]), dictionary(json!(["past"]), &[tuple(&pair)]), ["past.0", "past.1"]),
            (tuple(&[node("Batch", json!([["ids", "mask"], ["labels"]]), &pair)]), none.clone(), ["0.ids", "0.mask"]),
            (tuple(&[defaults]), none.clone(), ["0.a", "0.7"]),
            (tuple(&[tuple(&pair)]), none, ["input0", "input1"]),
            // Two inputs would have one path.
            (tuple(&[leaf()]), dictionary(json!(["input0"]), &[leaf()]), ["input0", "input1"]),
            // One of three is a Python value, and nothing tells which.
            (tuple(&[]), dictionary(json!(["a", "b", "c"]), &[leaf(), leaf(), leaf()]), ["input0", "input1"]),
            (tuple(&[]), json!("not a spec"), ["input0", "input1"]),
        ] {
            set_spec("IN_SPEC", &tuple(&[positional, keywords]));
            assert_eq!(interface().input_paths, expected);
        }
        set_spec("OUT_SPEC", &node("transformers.ModelOutput", json!(["states"]), &[tuple(&[leaf()])]));
        assert_eq!(interface().output_paths, ["states.0"]);
    }

    #[needs(Sm90)]
    fn a_load_and_an_inspection_give_the_same_paths_and_metadata() {
        let (gpu, _) = open_gpu();
        for (name, key, value) in [
            ("pt2default-python-values", "AOTI_COMPUTE_CAPABILITY", "90"),
            ("pt2default-torch216-derived", "AOTI_DEVICE_KEY", "cuda"),
            ("et16-inplace", "target_device", "cuda:0"),
            ("et12-mlp", "method_name", "forward"),
        ] {
            let (program, fixture) = load_fixture(&gpu, name);
            let interface = program.interface().unwrap();
            assert_eq!(interface, inspect::describe_in_full(&fixture.model, None).unwrap().1[0].1);
            assert_eq!(interface.output_paths.len(), fixture.calls[0].outputs.len());
            assert_eq!(interface.metadata[key], value);
            assert!(interface.metadata["in_spec"].starts_with("[1, {\"type\": \"builtins.tuple\""));
        }
    }

    #[needs(Sm90)]
    fn metadata_is_text_and_a_damaged_one_does_not_stop_the_load() {
        for (written, expected) in [
            (r#"{"a\u0000b": "é \"x\"", "context": 2048}"#, &[["a\\0b", "é \"x\""], ["context", "2048"]][..]),
            ("{ cut", &[]),
        ] {
            let mut members = members_of("pt2-stateful");
            members.iter_mut().find(|(path, _)| path.ends_with("wrapper_metadata.json")).unwrap().1 = written.into();
            let model = Model::from_bytes(start(), "pt2-stateful", &zipped(&members, stored()), options()).unwrap();
            let (mut key, mut value, count) = (std::ptr::null(), std::ptr::null(), model.info().metadata_count);
            let mut entry = |index| {
                let status =
                    unsafe { devbound_program_get_metadata(model.gpu, model.handle, index, &mut key, &mut value) };
                if status == DEVBOUND_OK { Ok([text(key), text(value)]) } else { Err(status) }
            };
            // The last two are the nesting.
            assert_eq!(Vec::from_iter((0..count - 2).map(|index| entry(index).unwrap())), expected);
            refused(entry(count).unwrap_err(), DEVBOUND_ERROR_INVALID_ARGUMENT, &["there is no entry"]);
        }
    }

    #[needs(Sm90)]
    fn a_method_that_only_states_a_constant_is_metadata_of_the_others() {
        let ((gpu, _), folder) = (open_gpu(), Fixture::load("et16-methods").folder);
        let weights = std::fs::read(folder.join("aoti_cuda_blob.ptd")).unwrap();
        for (kind, contents, expected) in [
            (2, &2048i64.to_le_bytes()[..], "2048"),
            (3, &[1, 0, 0, 0], "true"),
            (4, &0.5f64.to_le_bytes(), "0.5"),
            (6, b"\x04\0\0\0\x04\0\0\0bf16", "bf16"),
        ] {
            let file = with_constant_method("get_setting", kind, contents);
            let model = LoadOptions::new().load_model_bytes(&gpu, &file, Some(&weights)).unwrap();
            assert_eq!(Vec::from_iter(model.methods().map(|(name, _)| name)), ["forward"]);
            assert_eq!(model.method("forward").unwrap().interface().unwrap().metadata["get_setting"], expected);
        }
    }
);
