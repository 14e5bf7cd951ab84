//! An index's location, and the resources for reading and writing it.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use insert_new_common::memory::MemoryBudget;
use insert_new_delta::scan::FileScan;

use super::folder::IndexFolder;
use super::keys::IndexKeys;

pub(super) struct IndexContext {
    pub folder: IndexFolder,
    pub table_id: String,
    pub keys: IndexKeys,
    /// Reads the key columns of data files.
    pub scan: Arc<FileScan>,
    pub budget: MemoryBudget,
    pub cores: usize,
    pub bytes_read: AtomicUsize,
}
