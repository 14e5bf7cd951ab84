//! Decodes the columns of one row group on several cores, for files with fewer row groups than there are cores.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use datafusion::common::runtime::SpawnedTask;
use datafusion::parquet::errors::{ParquetError, Result};
use futures::future::try_join_all;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use tokio::sync::mpsc;

/// How far a task may run ahead. A page is decompressed at once, and then lasts several batches.
pub(super) const BATCHES_AHEAD: usize = 4;

type Batches = BoxStream<'static, Result<RecordBatch>>;

/// Reads each of `parts` in a task, and puts their columns side by side. All must cut their batches alike.
pub(super) fn side_by_side(parts: Vec<Batches>) -> Batches {
    let next = |mut parts: Vec<Batches>| async move {
        let batches = try_join_all(parts.iter_mut().map(TryStreamExt::try_next)).await?;
        if batches.iter().all(Option::is_none) {
            return Ok(None);
        }
        let uneven = || ParquetError::General("its columns have different numbers of rows".into());
        let batches: Vec<_> = batches.into_iter().collect::<Option<_>>().ok_or_else(uneven)?;
        let fields = batches.iter().flat_map(|batch| batch.schema_ref().fields()).cloned().collect_vec();
        let columns = batches.iter().flat_map(RecordBatch::columns).cloned().collect();
        Ok(Some((RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?, parts)))
    };
    stream::try_unfold(parts.into_iter().map(in_task).collect(), next).boxed()
}

fn in_task(mut batches: Batches) -> Batches {
    let (sender, receiver) = mpsc::channel(BATCHES_AHEAD);
    let task = SpawnedTask::spawn(async move {
        while let Some(batch) = batches.next().await
            && sender.send(batch).await.is_ok()
        {}
    });
    let next = |(mut receiver, task): (mpsc::Receiver<_>, SpawnedTask<()>)| async move {
        match receiver.recv().await {
            Some(batch) => Ok(Some((batch?, (receiver, task)))),
            // A task that has panicked or was aborted must not pass for the end of the rows.
            None => {
                task.join_unwind().await.map(|()| None).map_err(|error| ParquetError::External(error.into()))
            }
        }
    };
    stream::try_unfold((receiver, task), next).boxed()
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, Int32Array};

    use super::*;

    fn column(name: &'static str, lengths: &'static [i32]) -> Batches {
        let batch = move |&rows: &i32| {
            Ok(RecordBatch::try_from_iter([(
                name,
                Arc::new(Int32Array::from_iter_values(0..rows)) as ArrayRef,
            )])?)
        };
        stream::iter(lengths).map(batch).boxed()
    }

    #[tokio::test]
    async fn columns_that_end_apart_are_an_error() {
        let read =
            |other| side_by_side(vec![column("a", &[3, 2]), column("b", other)]).try_collect::<Vec<_>>();
        let whole = read(&[3, 2]).await.unwrap();
        assert_eq!(whole.iter().map(|it| (it.num_columns(), it.num_rows())).collect_vec(), [(2, 3), (2, 2)]);
        for other in [&[3][..], &[3, 1], &[3, 2, 1]] {
            assert!(read(other).await.is_err(), "{other:?}");
        }
    }
}
