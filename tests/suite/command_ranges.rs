//! `devbound bench` with ranges of shapes.

use serde_json::{Value, json};

use crate::support::command::{enter_scratch, printed, refused, report};
use crate::support::*;

/// Two inputs of `[0 to 64, 8]` with one batch, and one of `[0 to 256]`.
const DYNAMIC: &str = "bench models/pt2-dynamic/model.pt2 -d 0";

/// For each input, the least and the most of its first size.
fn first_sizes(report: &Value) -> Vec<[i64; 2]> {
    let ends = |input: &Value| ["min_shape", "max_shape"].map(|key| input[key][0].as_i64().unwrap());
    report["inputs"].as_array().unwrap().iter().map(ends).collect()
}

fn counts(report: &Value) -> [u64; 4] {
    ["distinct_shapes", "replays", "plans_made", "plans_evicted"].map(|key| report[key].as_u64().unwrap())
}

cases!(
    #[needs(Sm90)]
    fn each_call_draws_its_shapes_and_starts_without_a_plan() {
        let _folder = enter_scratch();
        let bench = format!("{DYNAMIC} --shape 0=2..4x8 --shape 2=7..8 --requests 100");
        let measured = report(&bench);
        assert_eq!(first_sizes(&measured), [[2, 4], [2, 4], [7, 8]]);
        let [distinct, replays, made, evicted] = counts(&measured);
        assert!([distinct, made, evicted] == [6, 6, 0] && (1..=100).contains(&replays), "{measured}");
        let time = |key: &str| measured["microseconds"]["device"][key].as_f64().unwrap();
        assert!(["min", "median", "p90", "p99", "max"].map(time).is_sorted(), "{measured}");
        assert!(time("min") > 0.0 && ["min", "mean", "max"].map(time).is_sorted(), "{measured}");

        let text = printed(&bench);
        for part in ["input 1: float32 [2..4, 8]", "distinct shapes: 6, from seed 0", "plans made: 6", "p90"] {
            assert!(text.contains(part), "{text}");
        }
        assert_eq!(counts(&report(&format!("{bench} --warmup 200"))), [6, 100, 0, 0]);
        let [distinct, _, made, _] = counts(&report(&format!("{bench} --prepare")));
        assert_eq!([distinct, made], [6, 0]);
        let direct = report(&format!("{bench} --no-replay"));
        assert!(direct["replays"] == 0 && direct["why_not_replayed"].is_string(), "{direct}");
    }

    #[needs(Sm90)]
    fn more_shapes_than_the_cache_holds_are_counted_as_evictions() {
        let _folder = enter_scratch();
        let measured = report(&format!("{DYNAMIC} --shape 0=2..64x8 --shape 2=2..256 --calls 5000"));
        let [distinct, _, made, evicted] = counts(&measured);
        assert!(0 < evicted && evicted < made && (distinct..=5000).contains(&made), "{measured}");
    }

    #[needs(Sm90)]
    fn a_seed_gives_the_same_shapes_with_any_warm_up() {
        let _folder = enter_scratch();
        let bench = format!("{DYNAMIC} --shape 0=2..64x8 --shape 2=2..256 --calls 2");
        let drawn = |options: &str| first_sizes(&report(&format!("{bench} {options}")));
        assert_eq!(drawn(""), drawn("--seed 0 --warmup 3"));
        assert_ne!(drawn(""), drawn("--seed 1"));
    }

    #[needs(Sm90)]
    fn related_sizes_are_drawn_together() {
        let _folder = enter_scratch();
        let drawn = |model: &str, shapes: &str| report(&format!("bench models/{model} -d 0 --calls 150 {shapes}"));
        let equal = drawn("pt2-dynamic/model.pt2", "--shape 0=2..8x8 --shape 1=5..20x8");
        assert_eq!(first_sizes(&equal), [[5, 8], [5, 8], [2, 2]]);
        let program = drawn("et16-dynamic/model.pte", "--shape 1=3..5x32");
        assert_eq!(first_sizes(&program), [[3, 5], [3, 5]]);
        // Nothing relates these two, but they are alike.
        let alike = drawn("pt2default-many-pairs/model.pt2", "--shape 0=5..9");
        assert_eq!((first_sizes(&alike), &alike["distinct_shapes"]), (vec![[5, 9], [5, 9]], &json!(5)));
        // The second input is twice the first, and the third is one more than it.
        let even = drawn("pt2default-derived-size/model.pt2", "--shape 1=9..15x8");
        assert_eq!((first_sizes(&even), &even["distinct_shapes"]), (vec![[5, 7], [10, 14], [6, 8]], &json!(3)));
        // The third input is the sum of the first two, so the first leaves it a choice.
        let summed = drawn("pt2default-summed/model.pt2", "--shape 0=2..3 --shape 2=30..32");
        assert_eq!(first_sizes(&summed)[..3], [[2, 3], [27, 30], [30, 32]]);
        assert_eq!(summed["distinct_shapes"], 6);
    }

    #[needs(Sm90)]
    fn a_range_that_the_model_does_not_take_is_refused_with_the_cause() {
        let _folder = enter_scratch();
        for (shapes, reason) in [
            ("0=2..80x8", "the range 2..80 of dimension 0 of input 0 includes 80, but the model takes 0 to 64"),
            ("0=2..8x4..8", "includes 4, but the model takes only 8"),
            ("0=2..8", "--shape gives 1 dimensions for input 0, but it has 2"),
            ("0=3..3x8 --shape 1=20..30x8", "demand 3, which is outside the range 20..30 of dimension 0 of input 1"),
            ("0=8..2x8", "the range 8..2 is empty"),
            ("0=2..x8", "0=2..8x32"),
        ] {
            refused(&format!("{DYNAMIC} --shape {shapes}"), reason);
        }
        refused("bench models/pt2default-derived-size/model.pt2 -d 0 --shape 1=9..9x8", "must equal");
        let from_one = "bench models/et16-dynamic/model.pte -d 0 --shape 0=1..2x32 --calls 20";
        refused(from_one, "--allow-sizes-below-2");
        assert_eq!(first_sizes(&report(&format!("{from_one} --allow-sizes-below-2")))[0], [1, 2]);
    }

    #[needs(Sm90)]
    fn options_that_need_one_shape_or_a_range_say_so() {
        let _folder = enter_scratch();
        refused("run models/pt2-dynamic/model.pt2 -d 0 --shape 0=2..8x8", "only bench draws sizes from a range");
        refused(&format!("{DYNAMIC} --shape 0=2..8x8 --profile"), "--profile shows one plan");
        refused(&format!("{DYNAMIC} --seed 1"), "no --shape has a range");
    }
);
