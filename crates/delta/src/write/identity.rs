//! Gives new rows their identity values.
//!
//! That happens last, as rows go to their files, so a row that is skipped uses up no value. The commit
//! moves the high-water marks. If a rival has moved one first, the files are written again.

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::StreamExt;
use insert_new_common::spill::Batches;
use insert_new_common::{Result, invalid};

use super::conform::{Conformer, holds};
use crate::metadata::Identity;

impl Conformer {
    /// Numbers `rows`, which start with the table's columns, from `identities` on.
    pub fn with_identities(&self, rows: Batches, identities: &[Identity]) -> Batches {
        if identities.is_empty() {
            return rows;
        }
        let mut identities = identities.to_vec();
        let checks = self
            .spec
            .checks
            .iter()
            .filter(|check| self.spec.reads_identity(check))
            .cloned()
            .collect::<Vec<_>>();
        let number = move |batch: Result<RecordBatch>| {
            let (schema, mut columns, len) = batch?.into_parts();
            for identity in &mut identities {
                columns[identity.column] =
                    Arc::new(identity.values(len, schema.field(identity.column).name())?);
                *identity = identity.after(len as u64);
            }
            let batch = RecordBatch::try_new(schema, columns)?;
            for check in &checks {
                if holds(&check.expr, &batch)?.count_set_bits() < len {
                    return Err(invalid!(
                        "{} requires {}, which a row breaks with its generated identity value. Nothing was committed; \
                         drop the constraint",
                        check.stored.name,
                        check.stored.sql
                    ));
                }
            }
            Ok(batch)
        };
        rows.map(number).boxed()
    }
}
