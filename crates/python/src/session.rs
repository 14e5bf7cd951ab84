//! The command's session, and the two ways to run a statement in it.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, LazyLock};

use datafusion::common::{ParamValues, ScalarValue, TableReference};
use datafusion::datasource::ViewTable;
use datafusion::execution::SessionState;
use datafusion::execution::memory_pool::MemoryPool;
use datafusion::prelude::{SessionContext, ident};
use datafusion_delta_sql::Destructive;
use datafusion_file_readers::FileReadersExt;
use datafusion_insert_new::Result;
use datafusion_insert_new::prelude::*;
use datafusion_insert_new::settings::Settings;
use datafusion_insert_new::target::{Resolution, Target, find_table};
use futures::FutureExt;
use insert_new::parse_size;
use insert_new::session::{local_session, memory_pool};
use insert_new_delta::log::TableCache;
use itertools::Itertools;
use pyo3::prelude::*;

use crate::frames::Frame;
use crate::from_python::scalar;
use crate::runtime::Runtime;
use crate::statement::{Call, Ending};
use crate::{uuids, value_error};

/// Shared by the sessions without a limit, which would otherwise each count on most of the machine's memory.
static DEFAULT_POOL: LazyLock<Arc<dyn MemoryPool>> = LazyLock::new(|| memory_pool(None));

#[pyclass(module = "insert_new._native", frozen)]
pub struct Session {
    context: SessionContext,
    process: u32,
}

#[derive(FromPyObject)]
enum Params<'py> {
    Named(HashMap<String, Bound<'py, PyAny>>),
    Numbered(Vec<Bound<'py, PyAny>>),
}

/// `Clauses` of `_arguments.py`.
#[derive(FromPyObject)]
struct Clauses {
    target: String,
    keys: Vec<String>,
    partitioned_by: Option<Vec<String>>,
    sequence_by: Vec<String>,
    options: BTreeMap<String, String>,
    storage_options: BTreeMap<String, String>,
}

#[pymethods]
impl Session {
    #[new]
    fn new(
        warehouse: Option<&str>,
        memory_limit: Option<&str>,
        allow_destructive: Vec<String>,
        storage_options: BTreeMap<String, String>,
    ) -> PyResult<Self> {
        let limit = memory_limit.map(parse_size).transpose();
        let pool = match limit.map_err(|cause| value_error(format!("memory_limit: {cause}")))? {
            None => Arc::clone(&DEFAULT_POOL),
            limit => memory_pool(limit),
        };
        let allowed: Vec<_> = allow_destructive.iter().map(|kind| destructive(kind)).try_collect()?;
        let context = local_session(pool, warehouse, &allowed).map_err(value_error)?.with_file_readers();
        TableCache::of(&*context.state_ref().read())
            .map_err(value_error)?
            .set_default_options(storage_options);
        Ok(Self { context, process: std::process::id() })
    }

    fn sql(
        &self,
        runtime: &Bound<'_, Runtime>,
        text: String,
        params: Params<'_>,
        tables: BTreeMap<String, Frame<'_>>,
    ) -> PyResult<Ending> {
        let mut call = Call::new();
        let mut run = self.context.run_sql(&text).params(params.values()?);
        let names = tables.keys().cloned().collect_vec();
        for (name, frame) in tables {
            // A view, so that no statement writes to it.
            let view = Arc::new(ViewTable::new(frame.plan(&name, &mut call.streams)?.0, None));
            // SQL folds a name without quotes to lower case.
            if !names.contains(&name.to_lowercase()) {
                run = run.table(TableReference::bare(name.to_lowercase()), view.clone());
            }
            run = run.table(TableReference::bare(name), view);
        }
        call.run(runtime, self.context.clone(), Some(text), |stop| run.cancel_on(stop).execute().boxed())
    }

    fn insert(&self, runtime: &Bound<'_, Runtime>, frame: Frame<'_>, clauses: Clauses) -> PyResult<Ending> {
        let mut call = Call::new();
        let (query, uuids) = frame.plan("frame", &mut call.streams)?;
        let state = self.context.state();
        call.run(runtime, self.context.clone(), None, |stop| {
            Box::pin(async move {
                let Clauses { target, keys, partitioned_by, sequence_by, mut options, storage_options } =
                    clauses;
                let target = name_or_folder(&state, &target).await?;
                if let Some(quarantine) = options.get_mut("quarantine_table") {
                    *quarantine = name_or_folder(&state, quarantine).await?;
                }
                let place = Target { storage_options: storage_options.clone(), ..Target::parse(&target) };
                let mut insert = uuids::fitted(state, query, &uuids, &place)
                    .await?
                    .insert_new(target)
                    .keys(keys)
                    .sequence_by(sequence_by.into_iter().map(ident))
                    .storage_options(storage_options);
                if let Some(columns) = partitioned_by {
                    insert = insert.partitioned_by(columns);
                }
                let insert = options.iter().fold(insert, |insert, (name, value)| insert.option(name, value));
                insert.cancel_on(stop).execute().await
            })
        })
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // A forked child must not remove the spill folder that its parent still uses.
        if self.process != std::process::id() {
            std::mem::forget(self.context.clone());
        }
    }
}

impl Params<'_> {
    fn values(self) -> PyResult<ParamValues> {
        Ok(match self {
            Self::Named(values) => {
                let mut named = HashMap::<String, ScalarValue>::new();
                for (name, value) in values {
                    named.insert(name.clone(), scalar(&format!("${name}"), value)?);
                }
                named.into()
            }
            Self::Numbered(values) => {
                let numbered = |(number, value)| scalar(&format!("${number}"), value);
                (1..).zip(values).map(numbered).collect::<PyResult<Vec<_>>>()?.into()
            }
        })
    }
}

fn destructive(word: &str) -> PyResult<Destructive> {
    let name = |kind: &Destructive| format!("{kind:?}").to_lowercase();
    Destructive::ALL.iter().copied().find(|kind| name(kind) == word).ok_or_else(|| {
        let known = Destructive::ALL.iter().map(name).join(", ");
        value_error(format!("allow_destructive does not know '{word}'; choose among {known}"))
    })
}

/// Without a warehouse, text that names no table is a folder, as it is in deltalake.
async fn name_or_folder(state: &SessionState, text: &str) -> Result<String> {
    let is_folder = !text.is_empty()
        && Settings::of(state.config_options()).warehouse.is_none()
        && matches!(find_table(state, &Target::parse(text)).await?, Resolution::Nothing);
    Ok(if is_folder { format!("./{text}") } else { text.to_owned() })
}
