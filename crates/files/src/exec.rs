//! The node that reads the files, and gives their rows in order.
//!
//! Text is cut into chunks by one thread and parsed on all cores, so it has one partition. Parquet has
//! several, each with consecutive row groups.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::config::ConfigOptions;
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::filter_pushdown::{
    ChildPushdownResult, FilterPushdownPhase, FilterPushdownPropagation,
};
use datafusion::physical_plan::metrics::{
    BaselineMetrics, Count, ExecutionPlanMetricsSet, MetricBuilder, MetricsSet, Time,
};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, StatisticsArgs,
};
use datafusion_insert_new::Result;
use datafusion_insert_new::malformed::MalformedRows;
use futures::{StreamExt, TryStreamExt, future, stream};
use insert_new_common::divide::{assign_whole, split_ranges};
use insert_new_common::memory::MemoryShare;
use insert_new_common::nodes::{Plan, display_node, node_output, plan_properties};
use insert_new_common::spill::Batches;
use insert_new_delta::scan::{PredicateFilter, PushedPredicate, ScanFilter};
use insert_new_delta::write::plain_type;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::batch::read_chunk;
use crate::columnar::{ipc, parquet};
use crate::convert::{columns_to_read, convert_rows, typed_columns};
use crate::error::FileError;
use crate::format::Format;
use crate::input::{CHUNK_COST, Chunk, chunk_concurrency};
use crate::layout::Layout;
use crate::plan::{ColumnPlan, FilePlan};

/// Parquet and Arrow files that each partition opens ahead of its reader.
const FILES_AHEAD: usize = 8;

/// A file, or those row groups of a Parquet file that start within `bytes`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FilePart {
    pub plan: Arc<FilePlan>,
    bytes: Range<u64>,
}

impl FilePart {
    pub fn whole(plan: Arc<FilePlan>) -> Self {
        Self { plan, bytes: 0..u64::MAX }
    }
}

#[derive(Debug, Clone)]
pub struct FileScanExec {
    details: String,
    pub format: Format,
    pub parts: Arc<[FilePart]>,
    /// The query's filter, which prunes Parquet.
    pub filter: Option<Arc<dyn PhysicalExpr>>,
    /// The same, with the filters that joins and sorts add.
    predicate: PushedPredicate,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl FileScanExec {
    pub fn new(format: Format, schema: SchemaRef, parts: Vec<FilePart>, partitions: usize) -> Self {
        Self {
            details: String::new(),
            format,
            parts: parts.into(),
            filter: None,
            predicate: PushedPredicate::default(),
            properties: plan_properties(schema, partitions, EmissionType::Incremental),
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }

    pub fn described(self, details: String) -> Self {
        Self { details, ..self }
    }

    pub fn with_filter(self, filter: Option<Arc<dyn PhysicalExpr>>) -> Self {
        Self { predicate: PushedPredicate(filter.clone()), filter, ..self }
    }

    /// Divides the files by their bytes, in order.
    pub fn divide(&self, count: usize) -> Vec<Vec<FilePart>> {
        let sizes = self.parts.iter().map(|part| part.plan.input.size()).collect_vec();
        if self.format != Format::Parquet || count == 1 {
            let parts = |files: Vec<usize>| files.into_iter().map(|at| self.parts[at].clone()).collect();
            return assign_whole(&sizes, count).into_iter().map(parts).collect();
        }
        let part =
            |(at, bytes): (usize, Range<u64>)| FilePart { plan: Arc::clone(&self.parts[at].plan), bytes };
        split_ranges(&sizes, count).into_iter().map(|parts| parts.into_iter().map(part).collect()).collect()
    }

    fn read_text(&self, parts: Vec<FilePart>, context: &TaskContext, time: Time) -> Batches {
        let malformed = MalformedRows::of(context);
        let memory = MemoryShare::for_scans(&context.runtime_env());
        let concurrency = chunk_concurrency(context.session_config(), &memory);
        let open = |(file, layout): (Arc<FilePlan>, Layout)| async move {
            let text =
                file.input.open(file.encoding).await.map_err(|error| error.in_file(&file.input.name))?;
            Result::<_>::Ok(layout.chunks(text, file.chunk_bytes).map(move |chunk| match chunk {
                Ok(chunk) => Ok((Arc::clone(&file), layout.clone(), chunk)),
                Err(error) => Err(error.in_file(&file.input.name)),
            }))
        };
        let read = move |(file, layout, chunk): (Arc<FilePlan>, Layout, Chunk)| {
            let malformed = malformed.clone();
            let time = time.clone();
            let reservation = memory.reserve_up_to(chunk.len() * CHUNK_COST);
            file.input.effort().run(move || {
                let _reservation = reservation;
                let _timer = time.timer();
                read_chunk(&file, &layout, &chunk, malformed.as_deref())
            })
        };
        let files =
            parts.into_iter().filter_map(|part| Some((Arc::clone(&part.plan), part.plan.layout.clone()?)));
        let chunks = stream::iter(files.collect_vec()).map(open).buffered(concurrency).try_flatten();
        chunks.map_ok(read).try_buffered(concurrency).boxed()
    }

    fn read_columnar(
        &self,
        parts: Vec<FilePart>,
        context: &TaskContext,
        time: Time,
        row_groups: Count,
    ) -> Batches {
        let malformed = MalformedRows::of(context);
        let memory = MemoryShare::for_scans(&context.runtime_env());
        let schema = self.schema();
        let mut current_filter = self.predicate.clone().follow(move |predicate| {
            PredicateFilter::new(Arc::clone(&schema), predicate, |column| {
                plain_type(schema.field(column).data_type())
            })
        });
        let cores = context.session_config().target_partitions() / self.parts.len().max(1);
        let open = move |part| {
            open_columnar(
                part,
                current_filter(),
                malformed.clone(),
                memory.clone(),
                cores,
                row_groups.clone(),
            )
        };
        let mut batches = stream::iter(parts).map(open).buffered(FILES_AHEAD).try_flatten().boxed();
        let timed = stream::poll_fn(move |waker| {
            let _timer = time.timer();
            batches.poll_next_unpin(waker)
        });
        timed.boxed()
    }
}

async fn open_columnar(
    FilePart { plan, bytes }: FilePart,
    filter: Option<Arc<dyn ScanFilter>>,
    malformed: Option<Arc<MalformedRows>>,
    memory: MemoryShare,
    cores: usize,
    row_groups: Count,
) -> Result<Batches> {
    let read = columns_to_read(&plan, malformed.as_deref());
    let rows = if plan.format == Format::Parquet {
        let tested = |&at: &usize| match &plan.columns[at] {
            ColumnPlan::Typed(typed) => Some((typed.column, plain_type(plan.schema.field(at).data_type()))),
            _ => None,
        };
        // A bad row is reported even if a filter would drop it.
        let filter = filter.filter(|_| malformed.is_none() || !plan.may_reject());
        let int96_keys = typed_columns(&plan).filter(|typed| typed.is_key && typed.stored.is_int96);
        let request = parquet::Request {
            settings: plan.parquet,
            memory,
            cores,
            columns: read.clone(),
            int96_keys: int96_keys.map(|typed| typed.column).collect(),
            bytes,
            tested: filter.iter().flat_map(|filter| filter.columns()).map(tested).collect(),
            filter,
        };
        let parts = parquet::read(&plan.input, request).await;
        parts.map(|parts| stream::iter(parts.inspect(move |_| row_groups.add(1))).flatten().boxed())
    } else {
        ipc::read(&plan.input, read.clone(), memory).await
    };
    let rows = rows.map_err(|error| error.in_file(&plan.input.name))?;
    let convert = move |rows: Result<_, FileError>| {
        convert_rows(
            &plan,
            &read,
            rows.map_err(|error| error.in_file(&plan.input.name))?,
            malformed.as_deref(),
        )
    };
    Ok(rows.map(convert).boxed())
}

impl DisplayAs for FileScanExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let predicate = self.predicate.0.as_ref().map(|predicate| format!(", predicate={predicate}"));
        display_node(self, &format!("{}{}", self.details, predicate.unwrap_or_default()), format, f)
    }
}

impl ExecutionPlan for FileScanExec {
    fn name(&self) -> &str {
        "FileScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> DataFusionResult<Plan> {
        Ok(self)
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> DataFusionResult<TreeNodeRecursion>,
    ) -> DataFusionResult<TreeNodeRecursion> {
        self.predicate.0.as_ref().map_or(Ok(TreeNodeRecursion::Continue), visit)
    }

    fn handle_child_pushdown_result(
        &self,
        phase: FilterPushdownPhase,
        offered: ChildPushdownResult,
        config: &ConfigOptions,
    ) -> DataFusionResult<FilterPushdownPropagation<Plan>> {
        if self.format != Format::Parquet {
            return Ok(FilterPushdownPropagation::all_unsupported(offered));
        }
        let rebuild = |predicate| Arc::new(Self { predicate, ..self.clone() }) as Plan;
        Ok(self.predicate.take_dynamic(phase, offered, config, rebuild))
    }

    /// DataFusion answers `count(*)` from an exact count, so only files that can have no bad row give one.
    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> DataFusionResult<Arc<Statistics>> {
        let rows = self.parts.iter().map(|part| part.plan.rows as usize).sum::<usize>();
        let partitions = args.partition().map_or(1, |_| self.properties.partitioning.partition_count());
        let is_exact = self.format == Format::Parquet
            && self.predicate.0.is_none()
            && partitions == 1
            && !self.parts.iter().any(|part| part.plan.may_reject());
        let rows = match self.format {
            Format::Arrow => Precision::Absent,
            _ if is_exact => Precision::Exact(rows),
            _ => Precision::Inexact(rows / partitions),
        };
        let mut statistics = Statistics::new_unknown(&self.schema()).with_num_rows(rows);
        if self.format == Format::Parquet {
            statistics.calculate_total_byte_size(&self.schema());
        }
        Ok(Arc::new(statistics))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> DataFusionResult<SendableRecordBatchStream> {
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let time = metrics.elapsed_compute().clone();
        let parts = self.divide(self.properties.partitioning.partition_count()).swap_remove(partition);
        let batches = if self.format.is_text() {
            self.read_text(parts, &context, time)
        } else {
            let row_groups = MetricBuilder::new(&self.metrics).counter("row_groups_read", partition);
            self.read_columnar(parts, &context, time, row_groups)
        };
        Ok(node_output(
            self.schema(),
            batches.try_filter(|batch| future::ready(batch.num_rows() > 0)).boxed(),
            metrics,
        ))
    }
}
