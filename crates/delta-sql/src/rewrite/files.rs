//! Stages the files for a statement's [`Edits`]: deletion vectors or copies, new rows, and change files.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringViewArray, new_null_array};
use arrow::datatypes::{DataType, Schema};
use datafusion::common::runtime::SpawnedTask;
use datafusion_insert_new::Result;
use futures::{StreamExt, TryStreamExt, stream};
use insert_new_common::memory::{MemoryBudget, MemoryShare};
use insert_new_common::rows::numbered;
use insert_new_common::spill::Batches;
use insert_new_common::tasks;
use insert_new_delta::actions::Add;
use insert_new_delta::log::{DataFile, Snapshot};
use insert_new_delta::metadata::Identity;
use insert_new_delta::scan::{FileScan, RowsByFile, ScanFile};
use insert_new_delta::write::{Copier, Deletion, FileKind, Staging, Writer};
use itertools::Itertools;

use super::edits::Edits;
use super::search::Inserts;

/// What becomes of the rows that stay in a file.
pub(super) enum Remainder {
    Nothing,
    Copied(Vec<(Add, u64)>),
    /// The file with its new deletion vector, all its rows, and the file that holds the vector.
    Masked(Box<(Add, u64)>, Box<Add>),
}

impl Remainder {
    pub fn staged(&self) -> Vec<&Add> {
        match self {
            Self::Nothing => Vec::new(),
            Self::Copied(copies) => copies.iter().map(|(add, _)| add).collect(),
            Self::Masked(_, vectors) => vec![vectors],
        }
    }
}

/// The files that are written anew whenever any edit changes.
#[derive(Default)]
pub(super) struct NewFiles {
    pub data: Vec<(Add, u64)>,
    pub changes: Vec<Add>,
    /// Where the identity values of the inserted rows begin, and how many rows took one from each.
    pub identities: Vec<(Identity, u64)>,
}

pub(super) struct Stager<'a> {
    pub snapshot: &'a Snapshot,
    pub staging: &'a Arc<Staging>,
    pub budget: &'a MemoryBudget,
    /// The columns that get statistics in any case, since the next MERGE skips files by them.
    pub keys: &'a [usize],
    pub cores: usize,
}

impl Stager<'_> {
    /// For each of `files`, by its number, what is left of it without the `removed` rows.
    pub async fn remainders(
        &self,
        files: &[Arc<DataFile>],
        removed: &RowsByFile,
    ) -> Result<BTreeMap<i64, Remainder>> {
        let metadata = &self.snapshot.metadata;
        let copier = Arc::new(Copier::new(
            self.snapshot,
            self.keys,
            self.staging,
            &self.budget.files.part(self.cores),
        )?);
        let mut remainders = BTreeMap::new();
        let mut partial = Vec::new();
        for file in files {
            let hidden =
                file.add.deletion_vector.as_ref().map_or(0, |vector| vector.cardinality.cast_unsigned());
            let stored_rows = match file.live_rows() {
                Some(live) => live + hidden,
                None => copier.scan.open(file).await?.count(),
            };
            let rows = removed.0.get(&file.number).cloned().unwrap_or_default();
            match rows.len() + hidden < stored_rows {
                true => partial.push((Arc::clone(file), stored_rows, rows)),
                false => drop(remainders.insert(file.number, Remainder::Nothing)),
            }
        }
        if metadata.writes_deletion_vectors() && !partial.is_empty() {
            let deletions = partial.iter().map(|(file, stored_rows, rows)| Deletion {
                file,
                stored_rows: *stored_rows,
                rows: rows.clone(),
            });
            let (vectors, adds) = self.staging.write_vectors(deletions.collect()).await?;
            for ((file, stored_rows, _), add) in partial.iter().zip(adds) {
                remainders.insert(
                    file.number,
                    Remainder::Masked((add, *stored_rows).into(), vectors.clone().into()),
                );
            }
            return Ok(remainders);
        }
        let kept = removed.outside(&partial.into_iter().map(|(file, ..)| file).collect_vec());
        let copy = move |kept: ScanFile| {
            let copier = Arc::clone(&copier);
            tasks::join(SpawnedTask::spawn(async move {
                let file = Arc::clone(&kept.file);
                let copies = copier.write(&file, copier.read(vec![kept])).await?;
                Ok((file.number, Remainder::Copied(copies)))
            }))
        };
        remainders
            .extend(stream::iter(kept).map(copy).buffered(self.cores).boxed().try_collect::<Vec<_>>().await?);
        Ok(remainders)
    }

    /// `files` are those that `edits` speak of. Without `has_remainders`, the log's own actions describe the change.
    pub async fn new_files(
        &self,
        files: &[Arc<DataFile>],
        edits: &Edits,
        inserts: &[Inserts],
        has_remainders: bool,
    ) -> Result<NewFiles> {
        let metadata = &self.snapshot.metadata;
        let width = metadata.columns.len();
        let (inserted, identities) = self.inserted(inserts);
        let null = |batch: &RecordBatch| new_null_array(&DataType::Int64, batch.num_rows());
        let data = match edits.updated.0.is_empty() {
            true => self.write(FileKind::Data, inserted).await?,
            false => {
                // An updated row keeps its id, and takes the commit's version.
                let updated = self.extend(edits.updated_rows(), FileKind::Rewritten, move |batch| {
                    vec![Arc::clone(batch.column(width)), null(batch)]
                });
                let inserted =
                    self.extend(inserted, FileKind::Rewritten, move |batch| vec![null(batch), null(batch)]);
                self.write(FileKind::Rewritten, updated.chain(inserted).boxed()).await?
            }
        };
        let mut changes = Vec::new();
        if metadata.properties.change_data_feed && (has_remainders || !edits.updated.0.is_empty()) {
            let scan = FileScan::with_schema(&self.staging.table, metadata, metadata.row_schema());
            let memory = MemoryShare::for_scans(&self.budget.files.runtime);
            let stored = |rows: &RowsByFile| Arc::clone(&scan).read_in_order(rows.within(files), &memory);
            let images = [
                ("delete", stored(&edits.deleted)),
                ("update_preimage", stored(&edits.updated)),
                ("update_postimage", edits.updated_rows()),
                ("insert", self.inserted(inserts).0),
            ];
            let images = images.map(|(kind, rows)| {
                self.extend(rows, FileKind::Changes, move |batch| {
                    vec![Arc::new(StringViewArray::from_iter_values(std::iter::repeat_n(
                        kind,
                        batch.num_rows(),
                    )))]
                })
            });
            changes = self.write(FileKind::Changes, stream::iter(images).flatten().boxed()).await?;
        }
        Ok(NewFiles { data, changes: changes.into_iter().map(|(add, _)| add).collect(), identities })
    }

    /// The inserted rows with their identity values, and how many values each column gave out.
    fn inserted(&self, inserts: &[Inserts]) -> (Batches, Vec<(Identity, u64)>) {
        let mut used = self.snapshot.metadata.identities.iter().map(|identity| (*identity, 0)).collect_vec();
        let mut parts = Vec::new();
        for (conformer, rows) in inserts {
            let generated = used.iter_mut().filter(|(identity, _)| {
                conformer.spec.identities.iter().any(|it| it.column == identity.column)
            });
            let next = generated
                .map(|(identity, count)| identity.after(std::mem::replace(count, *count + rows.rows as u64)));
            parts.push(conformer.with_identities(rows.read(), &next.collect_vec()));
        }
        (stream::iter(parts).flatten().boxed(), used)
    }

    /// The table's columns of `rows`, followed by the `extra` ones of `kind`.
    fn extend(
        &self,
        rows: Batches,
        kind: FileKind,
        extra: impl Fn(&RecordBatch) -> Vec<ArrayRef> + Send + 'static,
    ) -> Batches {
        let columns = self.snapshot.metadata.row_schema();
        let width = columns.fields.len();
        let schema =
            Arc::new(Schema::new(columns.fields.iter().cloned().chain(kind.extra_fields()).collect_vec()));
        let extend = move |batch: Result<RecordBatch>| {
            let batch = batch?;
            Ok(RecordBatch::try_new(
                Arc::clone(&schema),
                [&batch.columns()[..width], &extra(&batch)].concat(),
            )?)
        };
        rows.map(extend).try_filter(|batch| futures::future::ready(batch.num_rows() > 0)).boxed()
    }

    async fn write(&self, kind: FileKind, rows: Batches) -> Result<Vec<(Add, u64)>> {
        let metadata = &self.snapshot.metadata;
        let writer = Writer::of_kind(
            kind,
            metadata,
            Some(self.snapshot),
            self.keys,
            self.staging,
            &self.budget.files,
        )?;
        let files = writer.write(numbered(rows, metadata.columns.len() + kind.extra_fields().len())).await?;
        Ok(files.into_iter().map(|file| (file.add, file.rows.len())).collect())
    }
}
