//! Sizes 0 and 1, for which the caller or the file must vouch.

use crate::shapes::run_on_zeros;
use crate::support::*;

#[track_caller]
fn refuses(model: &Model, shapes: &[&[i64]], phrase: &str) {
    refused(run_on_zeros(model, shapes), DEVBOUND_ERROR_TENSOR_MISMATCH, &[phrase]);
}

cases!(
    #[needs(Sm90)]
    fn a_size_below_2_is_refused_with_the_declaration_that_would_allow_it() {
        let model = Model::load(start(), "pt2default-single-row");
        refuses(&model, &[&[1, 12], &[1, 12]], "declare \"input0[0] >= 1\" in the load options");
        model.check_call(0, Place::Host, NULL);
        let model = Model::load(start(), "pt2default-no-groups");
        refuses(&model, &[&[6, 8], &[0, 8]], "declare \"input1[0] >= 0\" in the load options");
    }

    #[needs(Sm90)]
    fn a_declaration_vouches_for_its_own_dimension_and_its_equals_from_its_own_size() {
        let model = Model::load_with(start(), "pt2default-derived", declaring(c"input2[0] >= 1"));
        ok(run_on_zeros(&model, &[&[10], &[1, 5], &[1, 6]]));
        refuses(&model, &[&[10], &[0, 5], &[0, 6]], "[1 to 9, 2 to 64]");
        refuses(&model, &[&[2], &[3, 1], &[3, 2]], "4 to 128");

        let model = Model::load_with(start(), "pt2default-no-groups", declaring(c"input*[0] >= 1"));
        model.check_call(6, Place::Host, NULL);
        refuses(&model, &[&[6, 8], &[0, 8]], "\"input1[0] >= 0\"");
        // The export's own minimum is 4.
        refuses(&model, &[&[3, 8], &[2, 8]], "expects float32 [4 or more, 8]");
    }

    #[needs(Sm90)]
    fn sizes_that_follow_from_a_declared_one_follow_it_down() {
        let model = Model::load_with(start(), "pt2default-derived-size", declaring(c"input0[0] >= 1"));
        ok(run_on_zeros(&model, &[&[1, 8], &[2, 8], &[2, 8]]));
        refuses(&model, &[&[1, 8], &[4, 8], &[2, 8]], "must equal 2 * input0[0]");
    }

    #[needs(Sm90)]
    fn an_exporter_can_vouch_in_the_metadata() {
        let name = "pt2default-no-groups";
        let load = |text| {
            let package = zipped(&with_metadata(members_of(name), "devbound.declarations", text), stored());
            Model::from_bytes(start(), name, &package, options())
        };
        let model = load("input1[0] >= 1").unwrap();
        model.check_call(6, Place::Host, NULL);
        refuses(&model, &[&[6, 8], &[0, 8]], "\"input1[0] >= 0\"");
        refused(load("rows >= 1").err().unwrap(), DEVBOUND_ERROR_INVALID_FILE, &["devbound.declarations", "rows >= 1"]);
    }

    #[needs(Sm90)]
    fn a_least_size_that_makes_no_sense_is_refused() {
        let path = c_path(&Fixture::load("pt2default-single-row").model);
        for (declaration, phrase) in [
            (c"input0[0] >= -1", "is neither like"),
            (c"input2[*] >= 1", "of input 2, which does not exist"),
            (c"input0[0] >= 1000", "but is at most"),
        ] {
            let status = unsafe { devbound_load(start(), path.as_ptr(), &declaring(declaration), &mut 0) };
            refused(status, DEVBOUND_ERROR_INVALID_ARGUMENT, &[phrase]);
        }
    }

    #[needs(Sm90)]
    fn a_size_that_the_model_divides_by_is_never_0_whoever_vouches_for_it() {
        let allowing = devbound_load_options { flags: DEVBOUND_LOAD_ALLOW_SIZES_BELOW_2, ..options() };
        let model = Model::load_with(start(), "pt2default-no-groups", allowing);
        refuses(&model, &[&[6, 8], &[0, 8]], "the model divides by dimension 0 of input 1, which is 0");
        model.check_call(6, Place::Host, NULL);
    }

    #[needs(Sm90)]
    fn a_higher_bound_in_the_metadata_stands_against_a_caller_who_allows_all_small_sizes() {
        let name = "pt2default-single-row";
        let package = zipped(&with_metadata(members_of(name), "devbound.declarations", "input0[0] >= 4"), stored());
        let allowing = devbound_load_options { flags: DEVBOUND_LOAD_ALLOW_SIZES_BELOW_2, ..options() };
        let model = Model::from_bytes(start(), name, &package, allowing).unwrap();
        refuses(&model, &[&[1, 12], &[1, 12]], "expects float32 [4 to");
        model.check_call(0, Place::Host, NULL);
    }
);
