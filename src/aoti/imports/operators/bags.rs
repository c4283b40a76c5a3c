//! Embedding bags.

use super::arguments::{Out, give};
use crate::error::{Result, fail};
use crate::ops::bags::{EmbeddingBag, Pooling};
use crate::ops::{Queue, Tensor};

fn pooling(mode: i64) -> Result<Pooling> {
    match mode {
        0 => Ok(Pooling::Sum),
        1 => Ok(Pooling::Mean),
        2 => Ok(Pooling::Maximum),
        _ => fail!(DEVBOUND_ERROR_MODEL, "the model pools embeddings in mode {mode}"),
    }
}

operators!(
    #[also(aoti_torch_cuda__embedding_bag_forward_only)]
    fn aoti_torch_cuda__embedding_bag(
        queue: &mut Queue,
        table: &Tensor,
        indices: &Tensor,
        offsets: &Tensor,
        _scales_gradient: bool,
        mode: i64,
        _is_sparse: bool,
        factors: Option<&Tensor>,
        includes_last_offset: bool,
        padding_index: i64,
        pooled: Out,
        bag_of_index: Out,
        bag_sizes: Out,
        winners: Out,
    ) {
        let pooling = pooling(mode)?;
        let bags = EmbeddingBag { table, indices, offsets, includes_last_offset, pooling, factors, padding_index };
        give([pooled, bag_of_index, bag_sizes, winners], queue.run(&bags)?)
    }
);
