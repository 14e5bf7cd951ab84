//! Divides the memory limit among the statements that run at once, and among the parts of each.
//!
//! The parts are alive together, so each gets a fixed fraction and spills beyond it. Otherwise the
//! first would take the whole pool and starve the rest. With `n` statements writing, each share is
//! one `n`-th of that fraction.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use arrow::array::{Array, AsArray, OffsetSizeTrait, RecordBatch};
use arrow::datatypes::DataType;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};
use datafusion::execution::runtime_env::RuntimeEnv;
use futures::stream::{BoxStream, Stream, StreamExt};
use parking_lot::Mutex;

use crate::{Error, Result};

/// The memory allowed for reading one scan split, decoded pages included.
const BYTES_PER_READER: usize = 48 << 20;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Purpose {
    Held,
    Keys,
    Files,
    /// The query's scans. They end before the keys and the files need their shares.
    Scans,
}

impl Purpose {
    fn name(self) -> &'static str {
        match self {
            Self::Held => "InsertNew batch",
            Self::Keys => "InsertNew keys",
            Self::Files => "InsertNew files",
            Self::Scans => "File readers",
        }
    }

    fn fraction_of(self, total: usize) -> usize {
        total / 8 * if self == Self::Keys { 3 } else { 2 }
    }
}

/// What all statements on one memory pool have in common.
#[derive(Debug)]
struct PoolUsage {
    pool: Arc<dyn MemoryPool>,
    total: usize,
    statements: AtomicUsize,
    /// The bytes reserved, by purpose.
    used: [AtomicUsize; 4],
}

impl PoolUsage {
    /// Several sessions may share a pool, which has no place for state of ours.
    fn of(runtime: &RuntimeEnv) -> Arc<Self> {
        static IN_USE: Mutex<Vec<Weak<PoolUsage>>> = Mutex::new(Vec::new());
        let pool = Arc::clone(&runtime.memory_pool);
        let mut in_use = IN_USE.lock();
        in_use.retain(|usage| usage.strong_count() > 0);
        let known = in_use.iter().filter_map(Weak::upgrade).find(|usage| Arc::ptr_eq(&usage.pool, &pool));
        known.unwrap_or_else(|| {
            let total = if let MemoryLimit::Finite(limit) = pool.memory_limit() { limit } else { usize::MAX };
            let usage = Arc::new(Self { pool, total, statements: 0.into(), used: Default::default() });
            in_use.push(Arc::downgrade(&usage));
            usage
        })
    }

    fn statements(&self) -> usize {
        self.statements.load(Relaxed).max(1)
    }
}

/// Counts as one of the pool's statements until it is dropped.
#[derive(Debug)]
struct Registration(Arc<PoolUsage>);

impl Drop for Registration {
    fn drop(&mut self) {
        self.0.statements.fetch_sub(1, Relaxed);
    }
}

#[derive(Debug, Clone)]
pub struct MemoryBudget {
    /// For the query's buffered rows.
    pub held: MemoryShare,
    /// For the hash tables of their keys.
    pub keys: MemoryShare,
    /// For reading the table and then for writing to it, which never overlap.
    pub files: MemoryShare,
    pub is_nested: bool,
    total: usize,
    _registration: Option<Arc<Registration>>,
}

impl MemoryBudget {
    /// For one statement. The shares of all others shrink for as long as this or a clone lives.
    pub fn new(context: &TaskContext) -> Self {
        let usage = PoolUsage::of(&context.runtime_env());
        usage.statements.fetch_add(1, Relaxed);
        let total = usage.total;
        Self { _registration: Some(Arc::new(Registration(usage))), ..Self::dividing(total, context) }
    }

    /// For a nested statement, such as the quarantine's insert. It divides the outer one's `files` share.
    pub fn nested(context: &TaskContext) -> Self {
        let total = Purpose::Files.fraction_of(PoolUsage::of(&context.runtime_env()).total);
        Self { is_nested: true, ..Self::dividing(total, context) }
    }

    /// For work that `statements` statements with this budget do together. It gets the shares of them all.
    pub fn shared_by(&self, statements: usize) -> Self {
        let [held, keys, files] = [&self.held, &self.keys, &self.files].map(|share| MemoryShare {
            weight: statements,
            used: Arc::default(),
            ..share.clone()
        });
        Self { held, keys, files, ..self.clone() }
    }

    fn dividing(total: usize, context: &TaskContext) -> Self {
        let [held, keys, files] = [Purpose::Held, Purpose::Keys, Purpose::Files]
            .map(|purpose| MemoryShare::new(purpose, total, context.runtime_env()));
        Self { held, keys, files, is_nested: false, total, _registration: None }
    }

    /// How many scan splits may be read at once.
    pub fn readers(&self) -> usize {
        (self.files.portion(self.total / 8 * 3, self.files.usage.statements()) / BYTES_PER_READER).max(1)
    }
}

#[derive(Debug, Clone)]
pub struct MemoryShare {
    purpose: Purpose,
    /// Its size while no other statement runs.
    undivided: usize,
    /// How many statements ran when it was made.
    statements_at_start: usize,
    /// How many statements it works for.
    weight: usize,
    used: Arc<AtomicUsize>,
    usage: Arc<PoolUsage>,
    pub runtime: Arc<RuntimeEnv>,
}

impl MemoryShare {
    fn new(purpose: Purpose, total: usize, runtime: Arc<RuntimeEnv>) -> Self {
        let usage = PoolUsage::of(&runtime);
        let undivided = purpose.fraction_of(total);
        Self {
            purpose,
            undivided,
            statements_at_start: usage.statements(),
            weight: 1,
            used: Arc::default(),
            usage,
            runtime,
        }
    }

    /// For the buffers of a query's scans, which all have one share between them.
    pub fn for_scans(runtime: &Arc<RuntimeEnv>) -> Self {
        Self::new(Purpose::Scans, PoolUsage::of(runtime).total, Arc::clone(runtime))
    }

    /// Its size now.
    pub fn limit(&self) -> usize {
        self.portion(self.undivided, self.usage.statements())
    }

    /// What it gets of `bytes` while so many `statements` run.
    fn portion(&self, bytes: usize, statements: usize) -> usize {
        bytes / statements * self.weight.min(statements)
    }

    /// A separate share of one `parts`-th the size.
    pub fn part(&self, parts: usize) -> Self {
        Self { undivided: self.undivided / parts, used: Arc::default(), ..self.clone() }
    }

    /// A share that grants nothing, for data that goes straight to disk.
    pub fn nothing(&self) -> Self {
        Self { undivided: 0, ..self.clone() }
    }

    pub fn reservation(&self) -> Reservation {
        Reservation {
            share: self.clone(),
            reservation: MemoryConsumer::new(self.purpose.name()).register(&self.usage.pool),
        }
    }

    /// Reserves memory for something that cannot spill. Fails only if the pool is used up.
    pub fn require(&self, bytes: usize) -> Result<Reservation> {
        let reservation = self.reservation();
        reservation.require(bytes)?;
        Ok(reservation)
    }

    /// Reserves what the share has left of `bytes`, for the least that a reader needs to go on.
    pub fn reserve_up_to(&self, bytes: usize) -> Reservation {
        let reservation = self.reservation();
        reservation.try_grow(bytes.min(self.room()));
        reservation
    }

    fn room(&self) -> usize {
        let own = self.limit().saturating_sub(self.used.load(Relaxed));
        match self.purpose {
            // An earlier statement keeps what it has buffered, so a later one gets only the rest.
            Purpose::Held | Purpose::Scans => {
                let all = self.purpose.fraction_of(self.usage.total);
                own.min(all.saturating_sub(self.used_by_all().load(Relaxed)))
            }
            Purpose::Keys | Purpose::Files => own,
        }
    }

    fn used_by_all(&self) -> &AtomicUsize {
        &self.usage.used[self.purpose as usize]
    }

    /// A statement may have sized its work before others came, or they theirs before it did. It then
    /// overdraws the pool until that work is done, since no statement should fail because of another.
    fn may_overdraw(&self, bytes: usize) -> bool {
        matches!(self.purpose, Purpose::Keys | Purpose::Files)
            && self.usage.statements() > 1
            && self.used.load(Relaxed).saturating_add(bytes)
                <= self.portion(self.undivided, self.statements_at_start)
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
        bytes <= self.share.room() && self.require(bytes).is_ok()
    }

    /// Goes beyond the share if it must, and fails only if the pool is used up.
    pub fn require(&self, bytes: usize) -> Result<()> {
        match self.reservation.try_grow(bytes) {
            Err(_) if self.share.may_overdraw(bytes) => self.reservation.grow(bytes),
            grown => grown.map_err(Error::from)?,
        }
        self.share.used.fetch_add(bytes, Relaxed);
        self.share.used_by_all().fetch_add(bytes, Relaxed);
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.share.used.fetch_sub(self.size(), Relaxed);
        self.share.used_by_all().fetch_sub(self.size(), Relaxed);
    }
}

/// The bytes that a batch's own rows take, leaving out whatever else shares their buffers.
pub fn own_bytes(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|column| array_bytes(column)).sum()
}

fn array_bytes(array: &dyn Array) -> usize {
    // A slice of a list still has all of the list's elements.
    fn list_bytes<O: OffsetSizeTrait>(offsets: &[O], elements: &dyn Array) -> usize {
        let [first, last] = [offsets.first(), offsets.last()].map(|at| at.map_or(0, |at| at.as_usize()));
        size_of_val(offsets) + array_bytes(&elements.slice(first, last - first))
    }

    match array.data_type() {
        DataType::Utf8View => 16 * array.len() + array.as_string_view().total_buffer_bytes_used(),
        DataType::BinaryView => 16 * array.len() + array.as_binary_view().total_buffer_bytes_used(),
        DataType::Struct(_) => array.as_struct().columns().iter().map(|field| array_bytes(field)).sum(),
        DataType::List(_) => list_bytes(array.as_list::<i32>().offsets(), array.as_list::<i32>().values()),
        DataType::LargeList(_) => {
            list_bytes(array.as_list::<i64>().offsets(), array.as_list::<i64>().values())
        }
        DataType::Map(..) => list_bytes(array.as_map().offsets(), array.as_map().entries()),
        // Its values are shared with other batches, so each row counts as an average one.
        DataType::Dictionary(..) => {
            let values = array.as_any_dictionary().values();
            array.len() * (size_of::<u32>() + array_bytes(values) / values.len().max(1))
        }
        _ => array.to_data().get_slice_memory_size().unwrap_or_else(|_| array.get_buffer_memory_size()),
    }
}
