//! Fused attention. The `_forward` forms have the length before the heads.

use super::arguments::{Out, give};
use crate::error::{Result, fail};
use crate::format::DType;
use crate::ops::attention::{Attention, Band, Flavor};
use crate::ops::{Queue, Tensor, views};

const PACKED: &str = "packed sequences (cu_seqlens); pad them to a batch and pass a mask";
const KEY_COUNTS: &str = "a number of keys for each sequence (seqused_k or seqlen_k); pass a mask instead";
const ALIBI: &str = "ALiBi slopes; add their bias to attn_mask instead";
const PAGED: &str = "a paged cache (block_table); keep the keys and values in one tensor each";

/// Each feature comes with the tensor that asks for it.
fn refuse(dropout: f64, wants_debug_mask: bool, features: &[(&str, Option<&Tensor>)]) -> Result<()> {
    if dropout != 0.0 {
        fail!(
            DEVBOUND_ERROR_UNSUPPORTED,
            "the model's attention has a dropout of {dropout}; call eval() before exporting"
        );
    }
    if wants_debug_mask {
        fail!(
            DEVBOUND_ERROR_UNSUPPORTED,
            "the model's attention returns its debug mask; export without return_debug_mask"
        );
    }
    match features.iter().find(|(_, tensor)| tensor.is_some()) {
        Some((feature, _)) => fail!(DEVBOUND_ERROR_UNSUPPORTED, "the model's attention has {feature}"),
        None => Ok(()),
    }
}

fn plain<'t>(operands: [&Tensor; 3], flavor: Flavor, band: Band, scale: Option<f64>) -> Attention<'t> {
    let [query, key, value] = operands.map(Tensor::clone);
    Attention { query, key, value, bias: None, band, scale, flavor, wants_log_sums: true }
}

/// Runs attention whose operands and result have the length before the heads.
fn run_by_length(queue: &mut Queue, mut attention: Attention) -> Result<[Tensor; 2]> {
    for operand in [&mut attention.query, &mut attention.key, &mut attention.value] {
        *operand = views::permute(operand, &[0, 2, 1, 3])?;
    }
    queue.run(&attention).map(|[out, log_sums]| [out.permute([0, 2, 1, 3]), log_sums])
}

fn give_lengths(outs: [Option<&mut i64>; 2], operands: [&Tensor; 2], dim: usize) {
    for (out, operand) in outs.into_iter().zip(operands) {
        if let Some(out) = out {
            *out = operand.layout.shape[dim];
        }
    }
}

/// The results that only dropout would fill in.
fn give_unused(
    queue: &mut Queue,
    flavor: Flavor,
    seed: Out,
    offset: Out,
    debug_mask: Option<(Out, &Tensor)>,
) -> Result<()> {
    let (dtype, shape): (_, &[i64]) = if flavor == Flavor::Flash { (DType::Uint64, &[2]) } else { (DType::Int64, &[]) };
    seed.give_if_wanted(|| queue.scratch(dtype, shape))?;
    offset.give_if_wanted(|| queue.scratch(dtype, &[]))?;
    debug_mask.map_or(Ok(()), |(out, query)| out.give_if_wanted(|| queue.scratch(query.layout.dtype, &[0])))
}

/// As FlashAttention reads its window: a negative side is no limit, nor is one as long as the keys.
fn flash_band(is_causal: bool, window: [Option<i64>; 2], key: &Tensor) -> Band {
    let keys = key.layout.shape.get(1).copied().unwrap_or(0);
    let [before, after] = window.map(|side| side.filter(|side| (0..keys).contains(side)));
    Band { from_end: true, before, after: if is_causal { Some(0) } else { after.or(before.map(|_| keys)) } }
}

operators!(
    fn aoti_torch_cuda__scaled_dot_product_cudnn_attention(
        queue: &mut Queue,
        query: &Tensor,
        key: &Tensor,
        value: &Tensor,
        bias: Option<&Tensor>,
        wants_log_sums: bool,
        dropout: f64,
        is_causal: bool,
        wants_debug_mask: bool,
        scale: Option<f64>,
        out: Out,
        log_sums: Out,
        _query_starts: Out,
        _key_starts: Out,
        queries: Option<&mut i64>,
        keys: Option<&mut i64>,
        seed: Out,
        offset: Out,
        debug_mask: Out,
    ) {
        refuse(dropout, wants_debug_mask, &[])?;
        let attention = plain([query, key, value], Flavor::Cudnn, Band::causal_if(is_causal, false), scale);
        // A bias of three dimensions lacks the heads, and not the batch.
        let bias = bias
            .map(|bias| if bias.layout.shape.len() == 3 { bias.unsqueeze(1) } else { Ok(bias.clone()) })
            .transpose()?;
        give([out, log_sums], queue.run(&Attention { bias: bias.as_ref(), wants_log_sums, ..attention })?)?;
        give_lengths([queries, keys], [query, key], 2);
        give_unused(queue, Flavor::Cudnn, seed, offset, Some((debug_mask, query)))
    }

    fn aoti_torch_cuda__scaled_dot_product_efficient_attention(
        queue: &mut Queue,
        query: &Tensor,
        key: &Tensor,
        value: &Tensor,
        bias: Option<&Tensor>,
        wants_log_sums: bool,
        dropout: f64,
        is_causal: bool,
        scale: Option<f64>,
        out: Out,
        log_sums: Out,
        seed: Out,
        offset: Out,
    ) {
        refuse(dropout, false, &[])?;
        let attention = plain([query, key, value], Flavor::Efficient, Band::causal_if(is_causal, false), scale);
        give([out, log_sums], queue.run(&Attention { bias, wants_log_sums, ..attention })?)?;
        give_unused(queue, Flavor::Efficient, seed, offset, None)
    }

    fn aoti_torch_cuda__scaled_dot_product_flash_attention(
        queue: &mut Queue,
        query: &Tensor,
        key: &Tensor,
        value: &Tensor,
        dropout: f64,
        is_causal: bool,
        wants_debug_mask: bool,
        scale: Option<f64>,
        out: Out,
        log_sums: Out,
        _query_starts: Out,
        _key_starts: Out,
        queries: Option<&mut i64>,
        keys: Option<&mut i64>,
        seed: Out,
        offset: Out,
        debug_mask: Out,
    ) {
        refuse(dropout, wants_debug_mask, &[])?;
        let attention = plain([query, key, value], Flavor::Flash, Band::causal_if(is_causal, true), scale);
        give([out, log_sums], queue.run(&attention)?)?;
        give_lengths([queries, keys], [query, key], 2);
        give_unused(queue, Flavor::Flash, seed, offset, Some((debug_mask, query)))
    }

    fn aoti_torch_cuda__efficient_attention_forward(
        queue: &mut Queue,
        query: &Tensor,
        key: &Tensor,
        value: &Tensor,
        bias: Option<&Tensor>,
        query_starts: Option<&Tensor>,
        key_starts: Option<&Tensor>,
        _queries: Option<i64>,
        _keys: Option<i64>,
        dropout: f64,
        mask_kind: i64,
        wants_log_sums: bool,
        scale: Option<f64>,
        key_counts: Option<&Tensor>,
        window: Option<i64>,
        out: Out,
        log_sums: Out,
        seed: Out,
        offset: Out,
        queries: Option<&mut i64>,
        keys: Option<&mut i64>,
    ) {
        refuse(dropout, false, &[(PACKED, query_starts.or(key_starts)), (KEY_COUNTS, key_counts)])?;
        let window = window.filter(|&window| window != 0);
        let band = match (mask_kind, window) {
            (0, None) => Band::default(),
            (1 | 2, None | Some(1..)) => {
                Band { before: window.map(|window| window - 1), ..Band::causal_if(true, mask_kind == 2) }
            }
            _ => fail!(
                DEVBOUND_ERROR_UNSUPPORTED,
                "the model's attention has mask type {mask_kind} and window {window:?}"
            ),
        };
        let attention = plain([query, key, value], Flavor::Efficient, band, scale);
        give([out, log_sums], run_by_length(queue, Attention { bias, wants_log_sums, ..attention })?)?;
        give_lengths([queries, keys], [query, key], 1);
        give_unused(queue, Flavor::Efficient, seed, offset, None)
    }

    fn aoti_torch_cuda__flash_attention_forward(
        queue: &mut Queue,
        query: &Tensor,
        key: &Tensor,
        value: &Tensor,
        query_starts: Option<&Tensor>,
        key_starts: Option<&Tensor>,
        _queries: i64,
        _keys: i64,
        dropout: f64,
        is_causal: bool,
        wants_debug_mask: bool,
        scale: Option<f64>,
        before: Option<i64>,
        after: Option<i64>,
        key_counts: Option<&Tensor>,
        alibi_slopes: Option<&Tensor>,
        out: Out,
        log_sums: Out,
        seed: Out,
        offset: Out,
        debug_mask: Out,
    ) {
        let features = [(PACKED, query_starts.or(key_starts)), (KEY_COUNTS, key_counts), (ALIBI, alibi_slopes)];
        refuse(dropout, wants_debug_mask, &features)?;
        let attention = plain([query, key, value], Flavor::Flash, flash_band(is_causal, [before, after], key), scale);
        give([out, log_sums], run_by_length(queue, attention)?)?;
        give_unused(queue, Flavor::Flash, seed, offset, Some((debug_mask, query)))
    }

    /// From PyTorch 2.12. How the keys are split changes only the rounding.
    fn aoti_torch_cuda__flash_attention_forward_v2(
        queue: &mut Queue,
        query: &Tensor,
        key: &Tensor,
        value: &Tensor,
        query_starts: Option<&Tensor>,
        key_starts: Option<&Tensor>,
        _queries: i64,
        _keys: i64,
        dropout: f64,
        is_causal: bool,
        wants_debug_mask: bool,
        scale: Option<f64>,
        before: Option<i64>,
        after: Option<i64>,
        key_counts: Option<&Tensor>,
        alibi_slopes: Option<&Tensor>,
        pages: Option<&Tensor>,
        _splits: Option<i64>,
        out: Out,
        log_sums: Out,
        seed: Out,
        offset: Out,
        debug_mask: Out,
    ) {
        let features =
            [(PAGED, pages), (PACKED, query_starts.or(key_starts)), (KEY_COUNTS, key_counts), (ALIBI, alibi_slopes)];
        refuse(dropout, wants_debug_mask, &features)?;
        let attention = plain([query, key, value], Flavor::Flash, flash_band(is_causal, [before, after], key), scale);
        give([out, log_sums], run_by_length(queue, attention)?)?;
        give_unused(queue, Flavor::Flash, seed, offset, Some((debug_mask, query)))
    }
);
