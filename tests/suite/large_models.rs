//! Real architectures, which are too large to commit. `make large-models` puts them in the stage.

use crate::models::check_every_way;
use crate::support::*;

fn logits(bytes: &[u8]) -> Vec<f32> {
    bytes.as_chunks().0.iter().map(|&bits| half::bf16::from_ne_bytes(bits).to_f32()).collect()
}

fn best_token(logits: &[f32]) -> usize {
    // The first of equals, as PyTorch picks it.
    (0..logits.len()).rev().max_by(|&a, &b| logits[a].total_cmp(&logits[b])).unwrap()
}

cases!(
    #[needs(RealGpu, Sm90, Staged("models/et16-resnet18", "large-models"))]
    fn resnet_18_is_right_and_replays() {
        assert!(check_every_way("et16-resnet18") > 0);
    }

    #[needs(RealGpu, Sm90, Library(&["libcudnn.so.9"]), Staged("models/pt2default-resnet18", "large-models"))]
    fn resnet_18_as_a_default_package_is_right_and_replays() {
        assert!(check_every_way("pt2default-resnet18") > 0);
    }

    #[needs(RealGpu, Sm90, Staged("models/et16-minilm", "large-models"))]
    fn bert_is_right_at_every_sequence_length_and_replays() {
        assert!(check_every_way("et16-minilm") > 0);
    }

    #[needs(RealGpu, Sm90, Staged("models/et16-decoder", "large-models"))]
    fn the_decoder_generates_pytorchs_32_tokens_through_its_cache() {
        assert!(check_every_way("et16-decoder") > 0);
        let (model, mut ties) = (Model::load(start(), "et16-decoder"), 0);
        for (index, call) in model.fixture.calls.iter().enumerate() {
            let (inputs, outputs) = model.arrays(index, Place::Host);
            ok(model.execute(&inputs, &outputs, NULL));
            let (ours, expected) = (best_token(&logits(&outputs[0].values(NULL))), logits(&call.outputs[0].bytes));
            // Each call's input is PyTorch's token from the call before, so this is generation if all agree. Logits that
            // are within two steps of bfloat16 may round either way.
            let best = best_token(&expected);
            assert!(
                expected[best] - expected[ours] <= expected[best].abs() / 64.0,
                "token {index} is {ours}, not {best}"
            );
            ties += usize::from(ours != best);
        }
        println!("{ties} of 32 tokens differ, in ties");
        assert_eq!((model.fixture.calls.len(), model.info().replays), (32, 32));
    }

    #[needs(Sm90)]
    fn scratch_memory_is_within_a_fifth_of_the_peak_of_live_tensors() {
        capture_log(DEVBOUND_LOG_DEBUG);
        let large = ["et16-resnet18", "et16-minilm", "et16-decoder"]
            .into_iter()
            .filter(|name| testkit::stage::model(name).exists());
        for name in ["et16-mlp", "et16-convnet", "et16-encoder", "pt2-encoder", "et16-dynamic"].into_iter().chain(large)
        {
            // Timing could put another plan in the place of the one that is logged.
            let model =
                Model::load_with(start(), name, devbound_load_options { flags: DEVBOUND_LOAD_NO_TIMING, ..options() });
            let (inputs, _) = model.arrays(0, Place::Host);
            let descriptors: Vec<_> = inputs.iter().map(|input| input.descriptor).collect();
            ok(unsafe { devbound_program_prepare(model.gpu, model.handle, descriptors.as_ptr(), inputs.len(), 1) });
            let line = take_log().into_iter().find(|line| line.contains("live at once")).unwrap();
            let peak: usize = line.rsplit(' ').find_map(|word| word.parse().ok()).unwrap();
            println!("{name}: {} bytes of scratch, {peak} live", model.info().scratch_bytes);
            assert!((peak..=peak + peak / 5).contains(&model.info().scratch_bytes), "{line}");
        }
    }
);
