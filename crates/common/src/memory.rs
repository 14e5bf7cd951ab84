//! Divides the session's memory limit among the parts of one statement.
//!
//! The parts are alive together, so each gets a fixed share and spills beyond it. Otherwise the
//! first would take the whole pool and starve the rest.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::DataType;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryReservation};
use datafusion::execution::runtime_env::RuntimeEnv;
use futures::stream::{BoxStream, Stream, StreamExt};

use crate::{Error, Result};

/// The memory allowed for reading one scan split, decoded pages included.
const BYTES_PER_READER: usize = 48 << 20;

#[derive(Debug, Clone)]
pub struct MemoryBudget {
    /// For the query's buffered rows.
    pub held: MemoryShare,
    /// For the hash tables of their keys.
    pub keys: MemoryShare,
    /// For reading the table and then for writing to it, which never overlap.
    pub files: MemoryShare,
    pub readers: usize,
    pub is_nested: bool,
}

impl MemoryBudget {
    pub fn new(context: &TaskContext) -> Self {
        match context.memory_pool().memory_limit() {
            MemoryLimit::Finite(limit) => Self::dividing(limit, context),
            _ => Self::dividing(usize::MAX, context),
        }
    }

    /// For a nested statement, such as the quarantine's insert. It divides the outer one's `files` share.
    pub fn nested(context: &TaskContext) -> Self {
        Self { is_nested: true, ..Self::dividing(Self::new(context).files.limit, context) }
    }

    fn dividing(total: usize, context: &TaskContext) -> Self {
        let share = |name, eighths| MemoryShare {
            name,
            limit: total / 8 * eighths,
            used: Arc::default(),
            runtime: context.runtime_env(),
        };
        Self {
            held: share("InsertNew batch", 2),
            keys: share("InsertNew keys", 3),
            files: share("InsertNew files", 2),
            readers: (total / 8 * 3 / BYTES_PER_READER).max(1),
            is_nested: false,
        }
    }
}

#[derive(Debug, Clone)]
pub struct MemoryShare {
    name: &'static str,
    pub limit: usize,
    used: Arc<AtomicUsize>,
    pub runtime: Arc<RuntimeEnv>,
}

impl MemoryShare {
    /// A separate share of one `parts`-th the size.
    pub fn part(&self, parts: usize) -> Self {
        Self { limit: self.limit / parts, used: Arc::default(), ..self.clone() }
    }

    /// A share that grants nothing, for data that goes straight to disk.
    pub fn nothing(&self) -> Self {
        Self { limit: 0, ..self.clone() }
    }

    pub fn reservation(&self) -> Reservation {
        Reservation {
            share: self.clone(),
            reservation: MemoryConsumer::new(self.name).register(&self.runtime.memory_pool),
        }
    }

    /// Reserves memory for something that cannot spill. Fails only if the pool is used up.
    pub fn require(&self, bytes: usize) -> Result<Reservation> {
        let reservation = self.reservation();
        reservation.require(bytes)?;
        Ok(reservation)
    }
}

/// Memory reserved from the pool, returned on drop.
#[derive(Debug)]
pub struct Reservation {
    share: MemoryShare,
    reservation: MemoryReservation,
}

impl Reservation {
    pub fn size(&self) -> usize {
        self.reservation.size()
    }

    /// Keeps the memory reserved for as long as `stream` lives.
    pub fn hold_for<S: Stream + Send + 'static>(self, stream: S) -> BoxStream<'static, S::Item> {
        let hold = move |item| {
            let _held = &self;
            item
        };
        stream.map(hold).boxed()
    }

    /// False if the share or the pool is used up, in which case the caller spills.
    pub fn try_grow(&self, bytes: usize) -> bool {
        self.share.used.load(Ordering::Relaxed).saturating_add(bytes) <= self.share.limit
            && self.require(bytes).is_ok()
    }

    /// Goes beyond the share if it must, and fails only if the pool is used up.
    pub fn require(&self, bytes: usize) -> Result<()> {
        self.reservation.try_grow(bytes).map_err(Error::from)?;
        self.share.used.fetch_add(bytes, Ordering::Relaxed);
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.share.used.fetch_sub(self.reservation.size(), Ordering::Relaxed);
    }
}

/// The bytes that a batch's own rows take, leaving out whatever else shares their buffers.
pub fn own_bytes(batch: &RecordBatch) -> usize {
    let bytes = |column: &Arc<dyn Array>| match column.data_type() {
        DataType::Utf8View => 16 * column.len() + column.as_string_view().total_buffer_bytes_used(),
        DataType::BinaryView => 16 * column.len() + column.as_binary_view().total_buffer_bytes_used(),
        _ => column.to_data().get_slice_memory_size().unwrap_or_else(|_| column.get_buffer_memory_size()),
    };
    batch.columns().iter().map(bytes).sum()
}
