//! The signature that `devbound.export` states. The fixtures hold version 1 of it, which must go on being read.

use serde_json::{Value, json};

use crate::shapes::run_on_zeros;
use crate::support::*;

const WINDOWS: &str = "exported-windows";

fn metadata_in(members: &mut Members) -> &mut Vec<u8> {
    &mut members.iter_mut().find(|(path, _)| path.ends_with(".wrapper_metadata.json")).unwrap().1
}

/// The fixture, with that part of its signature replaced.
fn package_with(pointer: &str, value: Value) -> Vec<u8> {
    let mut members = members_of(WINDOWS);
    let metadata: Value = serde_json::from_slice(metadata_in(&mut members)).unwrap();
    let mut signature: Value = serde_json::from_str(metadata["devbound.signature"].as_str().unwrap()).unwrap();
    *signature.pointer_mut(pointer).unwrap() = value;
    zipped(&with_metadata(members, "devbound.signature", &signature.to_string()), stored())
}

fn refusal_of(package: &[u8]) -> devbound_status {
    Model::from_bytes(start(), WINDOWS, package, options()).err().unwrap()
}

cases!(
    #[needs(Sm90)]
    fn a_size_that_breaks_a_guard_is_refused_with_that_guard() {
        let model = Model::load(start(), WINDOWS);
        let phrase = "the guard input0[0] % 8 == 0, but input0[0] is 43";
        refused(run_on_zeros(&model, &[&[43, 6], &[3]]), DEVBOUND_ERROR_TENSOR_MISMATCH, &[phrase]);
        model.check_all(Place::Host, NULL);
    }

    #[needs(Sm90)]
    fn no_caller_can_vouch_for_a_size_at_which_the_exporter_saw_a_wrong_answer() {
        let allowing =
            devbound_load_options { flags: DEVBOUND_LOAD_ALLOW_SIZES_BELOW_2, ..declaring(c"input1[0] >= 1") };
        let model = Model::load_with(start(), WINDOWS, allowing);
        let phrases = ["input 1 (scales)", "expects float32 [2 to"];
        refused(run_on_zeros(&model, &[&[40, 6], &[1]]), DEVBOUND_ERROR_TENSOR_MISMATCH, &phrases);
        ok(run_on_zeros(&model, &[&[40, 1], &[2]]));
    }

    #[needs(Sm90)]
    fn stated_relations_hold_and_sizes_that_are_left_open_pass_the_guards() {
        let package = package_with("/relations", json!(["input1[0] = input0[1] + 1"]));
        let model = Model::from_bytes(start(), WINDOWS, &package, options()).unwrap();
        ok(run_on_zeros(&model, &[&[40, 6], &[7]]));
        refused(run_on_zeros(&model, &[&[40, 6], &[3]]), DEVBOUND_ERROR_TENSOR_MISMATCH, &["must equal input0[1] + 1"]);

        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("model.pt2");
        std::fs::write(&path, package_with("/guards/0", json!("input0[0] % 24 == 0"))).unwrap();
        let mut command = std::process::Command::new(testkit::stage::bin("devbound"));
        let shown = child::succeed(command.arg("run").arg(path).args(["--device", "0"])).stdout;
        assert!(shown.contains("(rows): float32 [24, 2]"), "{shown}");
    }

    #[needs(Sm90)]
    fn a_signature_that_cannot_be_enforced_fails_the_load() {
        refused(refusal_of(&package_with("/version", json!(2))), DEVBOUND_ERROR_UNSUPPORTED, &["has version 2"]);
        for (pointer, value, phrase) in [
            ("/guards/0", json!("is_prime(input0[0])"), "which cannot be read"),
            ("/guards/0", json!("input2[0] == 1"), "which cannot be read"),
            ("/guards", json!(null), "no valid \"guards\""),
            ("/relations", json!(["input1[1] = 2"]), "which does not exist"),
            ("/inputs", json!([]), "has 0 inputs, but its library has 2"),
            ("/inputs/0/dtype", json!("int64"), "does not fit input 0"),
            ("/inputs/0/order", json!([0, 0]), "does not fit input 0"),
            ("/inputs/1/max", json!([1]), "does not fit input 1"),
        ] {
            refused(
                refusal_of(&package_with(pointer, value)),
                DEVBOUND_ERROR_INVALID_FILE,
                &["devbound.signature", phrase],
            );
        }
    }

    #[needs(Sm90)]
    fn damage_to_the_metadata_fails_the_load_since_the_guards_would_be_lost() {
        let mut package = zipped(&members_of(WINDOWS), stored());
        for at in Vec::from_iter(memchr::memmem::find_iter(&package, b"devbound.signature")) {
            package[at] = b'D';
        }
        refused(refusal_of(&package), DEVBOUND_ERROR_INVALID_FILE, &["wrapper_metadata.json"]);
        let mut members = members_of(WINDOWS);
        metadata_in(&mut members).pop();
        refused(refusal_of(&zipped(&members, stored())), DEVBOUND_ERROR_INVALID_FILE, &["metadata is corrupt"]);
    }

    #[needs(Sm90)]
    fn a_replacement_with_a_further_guard_is_refused() {
        let model = Model::load(start(), WINDOWS);
        let replace_with = |package: &[u8]| {
            let replacement = Model::from_bytes(model.gpu, WINDOWS, package, options()).unwrap();
            devbound_program_replace(model.gpu, model.handle, replacement.handle)
        };
        let stricter = package_with("/guards/0", json!("input0[0] % 16 == 0"));
        refused(replace_with(&stricter), DEVBOUND_ERROR_TENSOR_MISMATCH, &["has the guard input0[0] % 16 == 0"]);
        ok(replace_with(&package_with("/version", json!(1))));
    }
);
