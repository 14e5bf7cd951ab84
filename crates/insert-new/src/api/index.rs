//! The calls on indexes. They are boxed here, so that no caller's crate compiles them again.

use datafusion::prelude::SessionContext;
use futures::future::BoxFuture;

use crate::plan::{IndexedTable, Target};
use crate::{IndexStatus, Result};

type Call<T> = BoxFuture<'static, Result<T>>;

pub(super) fn create(context: &SessionContext, target: &str, keys: Vec<String>) -> Call<IndexStatus> {
    let table = IndexedTable::open(context.state(), Target::parse(target));
    Box::pin(async move { table.await?.create(&keys, false).await })
}

pub(super) fn drop(context: &SessionContext, target: &str, keys: Vec<String>) -> Call<()> {
    let table = IndexedTable::open(context.state(), Target::parse(target));
    Box::pin(async move { table.await?.drop(&keys, false).await })
}

pub(super) fn list(context: &SessionContext, target: &str) -> Call<Vec<IndexStatus>> {
    let table = IndexedTable::open(context.state(), Target::parse(target));
    Box::pin(async move { table.await?.indexes().await })
}
