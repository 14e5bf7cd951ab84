//! `insert_new._native`: the part of the Python package that touches Arrow and the engine.
//!
//! Its interface is private to the package, and typed in `insert_new/_native.pyi`.

mod c_interface;
mod columns;
mod frames;
mod from_python;
mod rows;
mod runtime;
mod session;
mod statement;
mod streams;
mod to_python;
mod uuids;

use std::ffi::OsString;
use std::fmt::Display;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn value_error(cause: impl Display) -> PyErr {
    PyValueError::new_err(cause.to_string())
}

fn unreadable(cause: impl Display) -> PyErr {
    value_error(format!("the frame cannot be read: {cause}"))
}

/// Runs the `insert-new` command, and gives its exit status.
#[pyfunction]
fn run_command(py: Python<'_>, words: Vec<OsString>) -> u8 {
    py.detach(|| insert_new::run_command(words))
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add("OPTIONS", datafusion_insert_new::policy::OPTIONS)?;
    module.add_function(wrap_pyfunction!(run_command, module)?)?;
    module.add_function(wrap_pyfunction!(from_python::column_of, module)?)?;
    module.add_class::<rows::Rows>()?;
    module.add_class::<runtime::Runtime>()?;
    module.add_class::<session::Session>()?;
    module.add_class::<statement::Ending>()
}
