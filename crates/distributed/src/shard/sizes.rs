//! Sizes batches by their bytes. A count of rows would let wide ones overrun the memory limit.

use arrow::compute::concat_batches;
use datafusion_insert_new::Result;
use futures::{StreamExt, TryStreamExt, stream};
use insert_new_common::memory::own_bytes;
use insert_new_common::rows::sliced_to;
use insert_new_common::spill::Batches;

/// The same rows, in batches of about `bytes`.
pub fn resized(batches: Batches, bytes: usize) -> Batches {
    let gather = move |mut parts: stream::Fuse<Batches>| async move {
        let (mut pending, mut size) = (Vec::new(), 0);
        while size < bytes / 2
            && let Some(part) = parts.try_next().await?
        {
            size += own_bytes(&part).max(part.num_rows());
            pending.push(part);
        }
        Result::<_>::Ok(match &pending[..] {
            [] => None,
            [whole] => Some((whole.clone(), parts)),
            [first, ..] => Some((concat_batches(&first.schema(), &pending)?, parts)),
        })
    };
    stream::try_unfold(sliced_to(batches, 2 * bytes.max(1)).fuse(), gather).boxed()
}
