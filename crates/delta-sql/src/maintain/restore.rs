//! `RESTORE [TABLE] table [TO] VERSION AS OF n | TIMESTAMP AS OF moment`

use datafusion_insert_new::Result;
use datafusion_insert_new::extension::{Command, Effect, Statement};
use insert_new_common::invalid;

use crate::delta_rs::{DeltaRsOperation, maps_columns, refuse_append_only};
use crate::grammar::Grammar;
use crate::head::Head;
use crate::output::counts;
use crate::read::AsOfClause;
use crate::table::TableHandle;

const LAST_MAPPING_ID: &str = "delta.columnMapping.maxColumnId";

pub async fn restore(statement: &Statement, head: &Head, table: TableHandle) -> Result<Command> {
    let clause = statement.parse(head.rest, |parser| {
        parser.takes("TO");
        AsOfClause::parse(parser).and_then(|clause| parser.ends().map(|()| clause))
    })?;
    let as_of = clause.evaluate(statement, head.rest).await?;
    Ok(Command::new(Effect::Modifies, move |_| async move {
        let operation = DeltaRsOperation::begin("RESTORE", &table).await?;
        refuse_append_only(&operation.version, operation.name)?;
        let latest = operation.version.number();
        let properties = operation.version.properties();
        let version = as_of.version(&table).await?.unwrap_or(latest);
        if version == latest {
            return counts(
                &[("files_restored", Some(0)), ("files_removed", Some(0))],
                operation.version.outcome(None),
            );
        }
        // Called only for its error, which says why the version is gone.
        table.at_version(version).await?;
        let then = table.snapshot_at(version, &operation.version.snapshot).await?;
        let then = then.metadata.configuration();
        // RESTORE would roll back `maxColumnId` too, and a later column would reuse the id of a former one.
        if maps_columns(properties) && properties.get(LAST_MAPPING_ID) != then.get(LAST_MAPPING_ID) {
            return Err(invalid!(
                "delta-rs cannot RESTORE '{table}' across a change of its columns, since it uses columnMapping; \
                 use INSERT OVERWRITE with VERSION AS OF"
            ));
        }
        let restore = operation.table.clone().restore().with_version_to_restore(version);
        let restored = restore.with_commit_properties(DeltaRsOperation::commit_properties()).await;
        let (after, metrics) = restored.map_err(|error| operation.failed(error))?;
        let files = [
            ("files_restored", Some(metrics.num_restored_file)),
            ("files_removed", Some(metrics.num_removed_file)),
        ];
        counts(&files, operation.finish(&after).await)
    }))
}
