//! The threads on which statements run. `_runtime.py` decides when they start and stop.

use std::time::{Duration, Instant};

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use tokio::runtime::Handle;

#[pyclass(module = "insert_new._native")]
pub struct Runtime {
    threads: Option<tokio::runtime::Runtime>,
}

impl Runtime {
    pub fn handle(&self) -> PyResult<Handle> {
        let threads =
            self.threads.as_ref().ok_or_else(|| PyRuntimeError::new_err("the runtime has stopped"))?;
        Ok(threads.handle().clone())
    }
}

#[pymethods]
impl Runtime {
    #[new]
    fn new() -> PyResult<Self> {
        Ok(Self { threads: Some(insert_new::resources::runtime()?) })
    }

    /// Whether every thread ended in time. One may be stuck in a read that a cancelled statement left behind.
    fn stop(&mut self, py: Python<'_>) -> bool {
        const PATIENCE: Duration = Duration::from_secs(2);
        let started = Instant::now();
        if let Some(threads) = self.threads.take() {
            py.detach(|| threads.shutdown_timeout(PATIENCE));
        }
        started.elapsed() < PATIENCE
    }
}

impl Drop for Runtime {
    /// Only a runtime that could not be stopped still has its threads, and a forked child must not wait for them.
    fn drop(&mut self) {
        std::mem::forget(self.threads.take());
    }
}
