//! The plan node that reads a Delta table.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::config::ConfigOptions;
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::filter_pushdown::{
    ChildPushdownResult, FilterPushdownPhase, FilterPushdownPropagation,
};
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricBuilder, MetricsSet,
};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PhysicalExpr, PlanProperties, StatisticsArgs,
};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt, future};
use insert_new_common::Result;
use insert_new_common::divide::split_ranges;
use insert_new_common::memory::MemoryShare;
use insert_new_common::nodes::{Plan, display_node, node_output, plan_properties};
use itertools::Itertools;

use super::file_scan::{FileRows, FileScan, ScanFile};
use super::predicate::PredicateFilter;
use super::pushdown::PushedPredicate;
use super::reader::ScanSplit;

/// Footers that each partition fetches ahead of its reader.
const FILES_AHEAD: usize = 8;

/// Reads files of one version. Its predicate only prunes, so a filter above it still tests each row.
#[derive(Debug, Clone)]
pub struct DeltaScanExec {
    pub scan: Arc<FileScan>,
    pub files: Arc<[ScanFile]>,
    /// What `EXPLAIN` says of where the files come from, such as `version=3`.
    source: String,
    predicate: PushedPredicate,
    /// Whether its parent chooses the splits, so that `files` says nothing of how many rows it gives.
    is_directed: bool,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl DeltaScanExec {
    pub fn new(scan: Arc<FileScan>, files: Vec<ScanFile>, source: String, partitions: usize) -> Self {
        Self {
            properties: plan_properties(scan.schema(), partitions, EmissionType::Incremental),
            files: files.into(),
            predicate: PushedPredicate::default(),
            is_directed: false,
            metrics: ExecutionPlanMetricsSet::new(),
            scan,
            source,
        }
    }

    /// For a node that the optimiser will see, under a parent that calls [`read`](Self::read).
    /// It spares a parse of every file's statistics.
    pub fn directed(self) -> Self {
        Self { is_directed: true, ..self }
    }

    pub(crate) fn with_predicate(self, predicate: PushedPredicate) -> Self {
        Self { predicate, ..self }
    }

    /// Divides the files by their bytes, in order.
    pub fn divide(&self, parts: usize) -> Vec<Vec<ScanFile>> {
        let part = |(at, bytes): (usize, Range<u64>)| match &self.files[at] {
            ScanFile { file, rows: FileRows::Within(_) } => {
                Some(ScanFile { file: Arc::clone(file), rows: FileRows::Within(bytes) })
            }
            // An explicit row selection is not split. It goes to the part where its file starts.
            chosen => (bytes.start == 0).then(|| chosen.clone()),
        };
        let sizes = self.files.iter().map(|part| part.file.size()).collect_vec();
        split_ranges(&sizes, parts)
            .into_iter()
            .map(|parts| parts.into_iter().filter_map(part).collect())
            .collect()
    }

    /// Reads `splits` as one partition of this node, and counts them in its metrics. A parent that
    /// knows at run time which splits it needs calls this in place of `execute`.
    pub fn read(
        &self,
        partition: usize,
        splits: BoxStream<'static, Result<ScanSplit>>,
        memory: MemoryShare,
    ) -> SendableRecordBatchStream {
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let row_groups = MetricBuilder::new(&self.metrics).counter("row_groups_read", partition);
        let read = move |split: Result<ScanSplit>| {
            let split = split?;
            row_groups.add(1);
            split.read(&memory)
        };
        let mut batches = splits.map(read).try_flatten().boxed();
        let time = metrics.elapsed_compute().clone();
        let timed = stream::poll_fn(move |waker| {
            let _timer = time.timer();
            batches.poll_next_unpin(waker)
        });
        node_output(self.schema(), timed.boxed(), metrics)
    }

    fn splits(&self, partition: usize) -> BoxStream<'static, Result<ScanSplit>> {
        let files = self.divide(self.properties.partitioning.partition_count()).swap_remove(partition);
        let scan = Arc::clone(&self.scan);
        let compile = {
            let scan = Arc::clone(&scan);
            move |predicate: &_| PredicateFilter::for_scan(&scan, predicate)
        };
        let mut current_filter = self.predicate.clone().follow(compile);
        let open = move |part: ScanFile| {
            let filter = current_filter();
            let is_needed =
                filter.as_deref().is_none_or(|filter| scan.may_match([&part.file], filter) == [true]);
            future::ready(is_needed.then(|| Arc::clone(&scan).splits(part, filter)))
        };
        let opened = stream::iter(files).filter_map(open).buffered(FILES_AHEAD);
        opened.map_ok(|splits| stream::iter(splits).map(Ok)).try_flatten().boxed()
    }
}

impl DisplayAs for DeltaScanExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let columns = self.schema().fields.iter().map(|field| field.name()).join(", ");
        let mut details = format!("columns=[{columns}], {}, files={}", self.source, self.files.len());
        details.extend(self.predicate.0.as_ref().map(|predicate| format!(", predicate={predicate}")));
        display_node(self, &details, format, f)
    }
}

impl ExecutionPlan for DeltaScanExec {
    fn name(&self) -> &str {
        "DeltaScanExec"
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

    /// Static filters came through `scan`.
    fn handle_child_pushdown_result(
        &self,
        phase: FilterPushdownPhase,
        offered: ChildPushdownResult,
        config: &ConfigOptions,
    ) -> DataFusionResult<FilterPushdownPropagation<Plan>> {
        let rebuild = |predicate| Arc::new(self.clone().with_predicate(predicate)) as Plan;
        Ok(self.predicate.take_dynamic(phase, offered, config, rebuild))
    }

    /// An exact count lets DataFusion answer `count(*)` from the log.
    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> DataFusionResult<Arc<Statistics>> {
        if self.is_directed {
            return Ok(Arc::new(Statistics::new_unknown(&self.schema())));
        }
        let rows =
            |part: &ScanFile| part.file.live_rows().filter(|_| matches!(part.rows, FileRows::Within(_)));
        let partitions = args.partition().map_or(1, |_| self.properties.partitioning.partition_count());
        let rows = match self.files.iter().map(rows).sum::<Option<u64>>() {
            Some(rows) if self.predicate.0.is_none() && partitions == 1 => Precision::Exact(rows as usize),
            Some(rows) => Precision::Inexact(rows as usize / partitions),
            None => Precision::Absent,
        };
        let mut statistics = Statistics::new_unknown(&self.schema()).with_num_rows(rows);
        statistics.calculate_total_byte_size(&self.schema());
        Ok(Arc::new(statistics))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> DataFusionResult<SendableRecordBatchStream> {
        Ok(self.read(partition, self.splits(partition), MemoryShare::for_scans(&context.runtime_env())))
    }
}
