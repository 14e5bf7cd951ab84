//! The progress bar of a statement that takes a while.

mod bar;
mod work;

pub use self::bar::Bar;
pub use self::work::Progress;
