//! The C++ programs in `examples/`.

use std::process::Command;

use testkit::stage;

use crate::support::*;

fn check_pipeline(first_gpu: i32, second_gpu: i32) {
    let ((gpu, stream), folder) = (open_gpu(), tempfile::tempdir().unwrap());
    // Both take 4 rows of 16, and the second has state, so the order of the batches shows too.
    let [(first, one), (second, other)] = ["et16-device-io", "pt2default-pickled"].map(|name| load_fixture(&gpu, name));
    let (mut batches, mut expected) = (Vec::new(), Vec::<u8>::new());
    for mut call in one.calls.iter().cycle().take(12).cloned() {
        batches.extend_from_slice(&call.inputs[0].bytes);
        call.inputs[0].bytes = bytemuck::cast_slice(&answer(&first, &call, &stream)).into();
        expected.extend_from_slice(bytemuck::cast_slice(&answer(&second, &call, &stream)));
    }
    std::fs::write(folder.path().join("batches"), batches).unwrap();
    let mut shell = Command::new("sh");
    shell.current_dir(&folder).args(["-c", r#""$@" < batches > results"#, "sh"]).arg(stage::bin("two_gpus"));
    shell.arg(one.model).arg(first_gpu.to_string()).arg(other.model).arg(second_gpu.to_string());
    assert_eq!(child::succeed(&mut shell).stderr, "");
    assert!(std::fs::read(folder.path().join("results")).unwrap() == expected);
}

cases!(
    #[needs(Sm90, Gpus(2))]
    fn the_pipeline_over_two_gpus_gives_what_one_gpu_does() {
        check_pipeline(0, 1);
    }

    #[needs(Sm90)]
    fn the_pipeline_also_runs_with_both_stages_on_one_gpu() {
        check_pipeline(0, 0);
    }

    #[needs(Sm90)]
    fn the_generator_gives_transformers_answer_up_to_the_end_of_the_cache_and_then_another() {
        let fixture = Fixture::load("exported-decoder");
        let answers = std::fs::read(fixture.folder.join("answers.json")).unwrap();
        let answers: serde_json::Value = serde_json::from_slice(&answers).unwrap();
        let words = |key: &str| Vec::from_iter(answers[2][key].as_array().unwrap().iter().map(ToString::to_string));
        let mut generate = Command::new(stage::bin("generate"));
        let printed = child::succeed(generate.arg(&fixture.model).args(["0", "100"]).args(words("prompt"))).stdout;
        let (first, second) = printed.trim_end().split_once('\n').unwrap();
        assert_eq!(first, words("tokens").join(" "));
        assert_ne!(second.split(' ').next(), first.split(' ').next());
    }
);
