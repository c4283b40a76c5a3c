//! The operators that a model leaves to ATen and that our own kernels serve.

use crate::models::check_every_way;
use crate::support::*;

fn check_random(name: &str) {
    let model = Model::load(start(), name);
    let draw_from = |model: &Model, call| {
        let (inputs, outputs) = model.arrays(call, Place::Device);
        ok(model.execute(&inputs, &outputs, NULL));
        let [noise, integers] = [0, 1].map(|index| fixture::Tensor {
            bytes: outputs[index].values(NULL),
            ..model.fixture.calls[call].outputs[index].clone()
        });
        (noise.values::<f32>(), integers.values::<i64>())
    };
    let draw = |call| draw_from(&model, call);
    let draws = [0, 1, 2].map(draw);
    for (noise, integers) in &draws {
        assert!(noise.iter().all(|value| (0.0..1.0).contains(value)), "{noise:?}");
        assert!(integers.iter().all(|value| (0..100).contains(value)), "{integers:?}");
    }
    assert!(draws.windows(2).all(|pair| pair[0].0 != pair[1].0 && pair[0].1 != pair[1].1));
    assert_eq!(model.info().replays, 3);
    let seeded = [7, 7, 8].map(|seed| (ok(devbound_program_seed(model.gpu, model.handle, seed)), draw(0), draw(0)));
    assert!(seeded[0] == seeded[1] && seeded[0] != seeded[2] && seeded[0].1 != seeded[0].2);

    let direct =
        Model::load_with(model.gpu, name, devbound_load_options { flags: DEVBOUND_LOAD_NO_REPLAY, ..options() });
    ok(devbound_program_seed(direct.gpu, direct.handle, 7));
    assert!((draw_from(&direct, 0), draw_from(&direct, 0)) == (seeded[0].1.clone(), seeded[0].2.clone()));

    let (inputs, outputs) = model.arrays(0, Place::Device);
    host::use_gpu(model.gpu);
    let captured = host::stream();
    host::capture(captured, || {
        refused(model.execute(&inputs, &outputs, captured as Pointer), DEVBOUND_ERROR_CAPTURE, &["random numbers"]);
    });
}

cases!(
    #[needs(Sm90)]
    fn index_put_is_right_and_replays() {
        assert!(check_every_way("et16-index-put") > 0);
    }

    #[needs(Sm90)]
    fn a_selection_by_mask_is_right_and_never_replays() {
        assert_eq!(check_every_way("pt2-index"), 0);
    }

    #[needs(Sm90)]
    fn scatter_is_right_and_replays() {
        assert!(check_every_way("et16-scatter") > 0);
    }

    #[needs(Sm90)]
    fn a_sort_is_right_and_replays() {
        assert!(check_every_way("et16-sort") > 0);
    }

    #[needs(Sm90)]
    fn each_kind_of_attention_is_right_at_any_length_and_replays() {
        assert!(check_every_way("pt2default-attention-dynamic") > 0);
    }

    #[needs(Sm90)]
    fn embedding_bags_are_right_and_replay() {
        assert!(check_every_way("pt2default-bags") > 0);
    }

    #[needs(Sm90)]
    fn nonzero_and_masked_select_are_right_and_never_replay() {
        assert_eq!(check_every_way("pt2default-selections"), 0);
    }

    #[needs(Sm90)]
    fn fourier_transforms_are_right_and_replay() {
        assert!(check_every_way("pt2default-spectra") > 0);
    }

    fn inverse_transforms_are_right_at_any_length_and_replay() {
        assert!(check_every_way("pt2default-inverse-spectra") > 0);
    }

    fn boxes_and_distinct_values_are_right_and_never_replay() {
        assert_eq!(check_every_way("pt2default-detections"), 0);
    }

    fn ranks_and_samples_are_right_and_replay() {
        assert!(check_every_way("pt2default-ranks") > 0);
    }

    fn adaptive_pooling_is_right_and_replays() {
        assert!(check_every_way("pt2default-pooling") > 0);
    }

    #[needs(Sm90)]
    fn complex_arithmetic_and_its_views_are_right_and_replay() {
        assert!(check_every_way("pt2default-rotations") > 0);
    }

    #[needs(Sm90)]
    fn quantized_products_are_right_and_replay() {
        assert!(check_every_way("pt2default-quantized") > 0);
    }

    #[needs(Sm90)]
    fn random_numbers_are_new_on_every_call() {
        ["et16-random", "pt2-random", "pt2-aten-random"].into_iter().for_each(check_random);
    }
);

/// Each is the check of that name in that file of tests/libraries, with the failure that it must end in, if any.
macro_rules! checks {
    (@expect $status:expr) => { ok($status) };
    (@expect $status:expr, $expected:ident $phrase:literal) => { refused($status, $expected, &[$phrase]) };
    ($library:literal: $($name:ident $(=> $status:ident $phrase:literal)?,)*) => {
        cases!($(
            #[needs(Env("CHECK", stringify!($name)))]
            fn $name() {
                checks!(@expect run_check($library) $(, $status $phrase)?);
            }
        )*);
    };
}

checks! { "operators":
    a_copy_converts_as_pytorch_does,
    indices_broadcast_and_count_from_the_end,
    a_selection_keeps_the_order_of_its_source,
    a_mask_selects_in_row_major_order,
    index_put_writes_and_accumulates_in_every_type,
    a_functional_index_put_leaves_its_source_alone,
    scatter_uses_as_much_of_its_source_as_there_are_indices,
    scatter_reduces_in_every_way_with_and_without_the_target,
    a_sort_puts_nan_last_and_keeps_ties_in_order,
    a_sort_takes_any_dimension_strides_and_size,
    a_row_as_long_as_a_vocabulary_is_sorted,
    topk_gives_the_first_few_of_a_sort,
    topk_of_long_rows_keeps_ties_in_order_for_any_count,
    a_sort_keeps_the_bits_of_each_zero_and_nan,
    random_numbers_have_their_range_mean_and_spread,
    uniform_and_exponential_numbers_and_permutations_are_as_asked,
    a_float8_overflow_saturates_where_there_is_no_infinity,
    each_group_of_rows_has_its_own_factor_in_either_order,
    rows_that_no_group_has_give_zeros,
    offsets_of_groups_that_descend_fail_the_call => DEVBOUND_ERROR_BAD_INDEX "ascend from 0 to at most 3",
    a_negative_number_of_repeats_fails_the_call => DEVBOUND_ERROR_BAD_INDEX "no number of repeats is negative",
    repeats_that_miss_their_stated_total_fail_the_call => DEVBOUND_ERROR_BAD_INDEX "output_size, which is 4",
    a_histogram_over_an_infinite_range_fails_the_call => DEVBOUND_ERROR_BAD_INDEX "range is finite",
    an_index_past_the_end_fails_the_call => DEVBOUND_ERROR_BAD_INDEX "-3 <= index < 3",
    an_index_before_the_start_fails_the_call => DEVBOUND_ERROR_BAD_INDEX "-3 <= index < 3",
    a_negative_scatter_index_fails_the_call => DEVBOUND_ERROR_BAD_INDEX "0 <= index < 3",
    an_index_into_nothing_fails_the_call => DEVBOUND_ERROR_BAD_INDEX "which is empty",
    a_mask_of_another_shape_is_refused => DEVBOUND_ERROR_MODEL "do not fit float32 [3]",
    more_scatter_indices_than_values_are_refused => DEVBOUND_ERROR_MODEL "do not fit float32 [1]",
    sorting_complex_numbers_is_refused => DEVBOUND_ERROR_UNSUPPORTED "compares complex128",
}

checks! { "attention":
    attention_takes_every_type_and_head_size,
    heads_that_are_too_wide_for_shared_memory_go_in_pieces,
    a_causal_mask_starts_at_the_corner_that_its_import_defines,
    heads_share_keys_and_long_keys_are_split,
    one_query_takes_every_type_head_size_and_mask,
    one_query_skips_masked_keys_whatever_value_masks_them,
    each_row_and_head_of_one_query_may_have_its_own_mask,
    a_nan_among_masked_keys_spoils_only_its_head,
    one_query_takes_any_group_of_heads,
    many_rows_share_a_block,
    a_query_whose_keys_are_all_masked_gives_zeros,
    a_window_limits_both_sides,
    heads_of_odd_sizes_are_attended_without_tensor_cores,
    no_keys_give_zeros_and_no_queries_nothing,
    dropout_is_refused_by_name => DEVBOUND_ERROR_UNSUPPORTED "a dropout of 0.1",
    alibi_is_refused_by_name => DEVBOUND_ERROR_UNSUPPORTED "ALiBi",
    a_paged_cache_is_refused_by_name => DEVBOUND_ERROR_UNSUPPORTED "block_table",
    packed_sequences_are_refused_by_name => DEVBOUND_ERROR_UNSUPPORTED "packed sequences",
    heads_that_do_not_divide_are_refused => DEVBOUND_ERROR_MODEL "keys of float16 [1, 2, 2, 8]",
}
