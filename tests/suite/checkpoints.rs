//! Updates from a checkpoint that is split into shards.

use std::fs::write;

use devbound::{ErrorKind, Program, Stream};
use serde_json::{Value, json};

use crate::support::*;
use crate::updates::{AFFINE, fill_weights, on_ones, safetensors_of};

const INDEX: &str = "tuned/model.safetensors.index.json";
const SHARDS: [&str; 2] = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"];

fn write_shard(file: &str, tensors: &[(&str, f32)]) {
    let values = Vec::from_iter(tensors.iter().map(|&(_, value)| [value; 16]));
    let tensors = tensors.iter().zip(&values).map(|(&(name, _), values)| (name, &[16][..], &values[..]));
    write(format!("tuned/{file}"), safetensors_of(&Vec::from_iter(tensors))).unwrap();
}

fn write_index(weight_map: Value) {
    write(INDEX, format!("{:#}", json!({ "metadata": { "total_size": 128 }, "weight_map": weight_map }))).unwrap();
}

/// A program that gives 11 for ones, in a scratch folder with a checkpoint that makes that 23.
struct Scene {
    program: Program,
    stream: Stream,
    _folder: tempfile::TempDir,
}

impl Scene {
    fn new() -> Self {
        let (gpu, stream) = open_gpu();
        let (program, _) = load_fixture(&gpu, AFFINE);
        fill_weights(&program, &[("scale", 10.0), ("shift", 1.0)], &stream).unwrap();
        let folder = tempfile::tempdir().unwrap();
        std::env::set_current_dir(&folder).unwrap();
        std::fs::create_dir("tuned").unwrap();
        write_shard(SHARDS[0], &[("scale", 20.0)]);
        write_shard(SHARDS[1], &[("shift", 3.0)]);
        write_index(json!({ "scale": SHARDS[0], "shift": SHARDS[1] }));
        Self { program, stream, _folder: folder }
    }

    #[track_caller]
    fn takes(&self, path: &str) {
        let clone = self.program.try_clone().unwrap();
        clone.weights().update_from_file(path).unwrap();
        assert_eq!(on_ones(&clone, &[4, 16], &self.stream), 23.0);
    }

    #[track_caller]
    fn refuses(&self, path: &str, kind: ErrorKind, phrase: &str) {
        fails(self.program.weights().update_from_file(path), kind, phrase);
        assert_eq!(on_ones(&self.program, &[4, 16], &self.stream), 11.0);
    }
}

cases!(
    #[needs(Sm90)]
    fn a_sharded_checkpoint_is_taken_by_its_index_or_its_folder() {
        let scene = Scene::new();
        scene.takes(INDEX);
        scene.takes("tuned");
        // As a hub's cache has it: the shards lie beside the link, and not beside what it leads to.
        let index = std::fs::read_to_string(INDEX).unwrap();
        write("blob", format!("\u{feff}\r\n{}", index.replace('\n', "\r\n"))).unwrap();
        std::fs::remove_file(INDEX).unwrap();
        std::os::unix::fs::symlink("../blob", INDEX).unwrap();
        scene.takes(INDEX);
        std::env::set_current_dir("tuned").unwrap();
        scene.takes("model.safetensors.index.json");
        fails(scene.program.weights().update_from_bytes(index.as_bytes()), ErrorKind::InvalidArgument, "give its path");
    }

    #[needs(Sm90)]
    fn a_folder_must_hold_one_checkpoint() {
        let scene = Scene::new();
        write_shard("model.safetensors", &[("scale", 20.0), ("shift", 3.0)]);
        scene.refuses("tuned", ErrorKind::InvalidArgument, "model.safetensors, model.safetensors.index.json");
        std::fs::remove_file(INDEX).unwrap();
        SHARDS.iter().for_each(|shard| std::fs::remove_file(format!("tuned/{shard}")).unwrap());
        scene.takes("tuned");
        scene.refuses(".", ErrorKind::NotFound, "the folder has no");
        assert_eq!(unsafe { libc::mkfifo(c"pipe".as_ptr(), 0o600) }, 0);
        scene.refuses("pipe", ErrorKind::InvalidArgument, "pipe is a pipe or a device");
    }

    #[needs(Sm90)]
    fn a_checkpoint_with_a_missing_or_wrong_shard_changes_nothing() {
        let scene = Scene::new();
        let second = format!("tuned/{}", SHARDS[1]);
        std::fs::remove_file(&second).unwrap();
        scene.refuses(INDEX, ErrorKind::NotFound, &format!("cannot read {second}"));
        write(&second, "cut").unwrap();
        scene.refuses(INDEX, ErrorKind::InvalidFile, &format!("{}: it is cut short", SHARDS[1]));
        write_shard(SHARDS[1], &[]);
        scene.refuses(INDEX, ErrorKind::InvalidFile, "it lacks \"shift\", which the index puts there");
        write_shard(SHARDS[1], &[("shift", 3.0), ("scale", 7.0)]);
        scene.refuses(INDEX, ErrorKind::InvalidFile, "it has \"scale\", which the index does not put there");
        for outside in ["../model.safetensors", "/model.safetensors", ""] {
            write_index(json!({ "scale": outside }));
            scene.refuses(INDEX, ErrorKind::InvalidFile, "which is not a file in its folder");
        }
        for weight_map in [json!({}), json!({ "scale": 1 }), json!(null)] {
            write_index(weight_map);
            scene.refuses(INDEX, ErrorKind::InvalidFile, "weight_map");
        }
    }

    #[needs(Sm90)]
    fn one_shard_is_refused_unless_it_has_all_the_weights() {
        let scene = Scene::new();
        let advice = "it is one shard of a checkpoint, and lacks \"shift\"";
        write_shard("first.safetensors", &[("scale", 20.0)]);
        write_index(json!({ "scale": "first.safetensors", "shift": SHARDS[1] }));
        scene.refuses("tuned/first.safetensors", ErrorKind::InvalidArgument, advice);
        std::fs::remove_file(INDEX).unwrap();
        scene.refuses(&format!("tuned/{}", SHARDS[0]), ErrorKind::InvalidArgument, advice);
        write_shard(SHARDS[0], &[("scale", 20.0), ("shift", 3.0)]);
        scene.takes(&format!("tuned/{}", SHARDS[0]));
    }
);
