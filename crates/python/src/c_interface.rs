//! Takes arrays through Arrow's C interface.
//!
//! The importers of arrow-rs and pyo3-arrow apply the offset of a sliced struct twice to a struct within it, and
//! panic. pyarrow slices whenever it cuts a table into batches, so the arrays are put together here.

#![expect(unsafe_code, reason = "no safe importer gives the data before it has been made an array")]

use std::ffi::{CStr, c_int};
use std::sync::Arc;

use arrow_array::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi_and_data_type};
use arrow_array::ffi_stream::FFI_ArrowArrayStream;
use datafusion::arrow::array::{ArrayData, ArrayRef, FixedSizeListArray, StructArray, make_array};
use datafusion::arrow::datatypes::{DataType, Field, Fields};
use datafusion::arrow::error::ArrowError;
use itertools::Itertools;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use pyo3_arrow::PyField;
use pyo3_arrow::ffi::{ArrayIterator, ArrayReader};

use crate::unreadable;

pub type Arrays = Box<dyn ArrayReader + Send>;

/// Rows in memory, in the form that is both imported and exported.
pub fn arrays_of(fields: Fields, parts: Vec<StructArray>) -> Arrays {
    let arrays = parts.into_iter().map(|rows| Ok(Arc::new(rows) as ArrayRef));
    Box::new(ArrayIterator::new(arrays, Arc::new(Field::new_struct("", fields, false))))
}

/// `source` has `__arrow_c_array__` or `__arrow_c_stream__`.
pub fn import(source: &Bound<'_, PyAny>) -> PyResult<Arrays> {
    if let Some(export) = source.getattr_opt("__arrow_c_array__")? {
        let (schema, array): (Bound<'_, PyCapsule>, Bound<'_, PyCapsule>) = export.call0()?.extract()?;
        let field = PyField::from_arrow_pycapsule(&schema)?.into_inner();
        // SAFETY: a capsule of this name holds that struct, which a consumer may move out.
        let array =
            unsafe { FFI_ArrowArray::from_raw(array.pointer_checked(Some(c"arrow_array"))?.cast().as_ptr()) };
        return Ok(Box::new(ArrayIterator::new([take(array, &field)], field)));
    }
    let capsule: Bound<'_, PyCapsule> = source.call_method0("__arrow_c_stream__")?.cast_into()?;
    let pointer = capsule.pointer_checked(Some(c"arrow_array_stream"))?;
    // SAFETY: as above.
    let mut stream = Stream(unsafe { FFI_ArrowArrayStream::from_raw(pointer.cast().as_ptr()) });
    let field = Arc::new(stream.field().map_err(unreadable)?);
    let of_arrays = Arc::clone(&field);
    let arrays = std::iter::from_fn(move || stream.next_array(&of_arrays).transpose());
    Ok(Box::new(ArrayIterator::new(arrays, field)))
}

struct Stream(FFI_ArrowArrayStream);

impl Stream {
    fn field(&mut self) -> Result<Field, ArrowError> {
        let mut schema = FFI_ArrowSchema::empty();
        self.call(self.0.get_schema, &mut schema)?;
        Field::try_from(&schema)
    }

    fn next_array(&mut self, field: &Field) -> Result<Option<ArrayRef>, ArrowError> {
        let mut array = FFI_ArrowArray::empty();
        self.call(self.0.get_next, &mut array)?;
        (!array.is_released()).then(|| take(array, field)).transpose()
    }

    fn call<T>(
        &mut self,
        callback: Option<unsafe extern "C" fn(*mut FFI_ArrowArrayStream, *mut T) -> c_int>,
        out: &mut T,
    ) -> Result<(), ArrowError> {
        let (Some(callback), Some(last_error), Some(_)) = (callback, self.0.get_last_error, self.0.release)
        else {
            return Err(ArrowError::CDataInterface("the stream has been read already".into()));
        };
        // SAFETY: the stream is not released, and its error, if it has one, lasts until the next call.
        unsafe {
            match callback(&raw mut self.0, out) {
                0 => Ok(()),
                code => Err(ArrowError::CDataInterface(match last_error(&raw mut self.0).as_ref() {
                    Some(text) => CStr::from_ptr(text).to_string_lossy().into_owned(),
                    None => format!("error {code}"),
                })),
            }
        }
    }
}

fn take(array: FFI_ArrowArray, field: &Field) -> Result<ArrayRef, ArrowError> {
    // SAFETY: the producer promises an array of the type that its schema gives.
    assemble(unsafe { from_ffi_and_data_type(array, field.data_type().clone()) }?)
}

/// Slices the children of each struct once they are arrays, so that no struct is left with an offset.
fn assemble(data: ArrayData) -> Result<ArrayRef, ArrowError> {
    let mut children: Vec<_> = data.child_data().iter().cloned().map(assemble).try_collect()?;
    let (offset, len, nulls) = (data.offset(), data.len(), data.nulls().cloned());
    Ok(match data.data_type().clone() {
        DataType::Struct(fields) => {
            let children = children.iter().map(|child| child.slice(offset, len)).collect();
            Arc::new(StructArray::try_new_with_length(fields, children, nulls, len)?)
        }
        DataType::FixedSizeList(item, size) => {
            let items = children.remove(0).slice(offset * size as usize, len * size as usize);
            Arc::new(FixedSizeListArray::try_new_with_length(item, size, items, nulls, len)?)
        }
        _ if children.is_empty() => make_array(data),
        _ => make_array(
            data.into_builder().child_data(children.iter().map(|it| it.to_data()).collect()).build()?,
        ),
    })
}
