//! The history that outlasts a session.

use std::path::PathBuf;

use super::Editor;
use crate::script::holds_secret;
use crate::terminal::say_warning;

pub const ENTRIES: usize = 10_000;
/// The longest entry that is saved, in bytes. A large paste would slow every later start.
const MAX_SAVED: usize = 100_000;

pub struct History {
    file: Option<PathBuf>,
}

impl History {
    pub fn load(editor: &mut Editor) -> Self {
        let file = dirs::data_local_dir().map(|folder| folder.join("insert-new").join("history"));
        if let Some(file) = &file {
            // There is none on the first run, and a folder that cannot be made shows on saving.
            drop(file.parent().map(std::fs::create_dir_all));
            drop(editor.load_history(file));
        }
        Self { file }
    }

    /// Saves each entry at once, so that a killed shell keeps its history.
    pub fn remember(&mut self, editor: &mut Editor, entry: &str) {
        if entry.len() > MAX_SAVED || holds_secret(entry) || !editor.add_history_entry(entry).unwrap_or(false)
        {
            return;
        }
        if let Some(Err(error)) = self.file.as_ref().map(|file| editor.append_history(file)) {
            say_warning(&format!("the history will not be saved: {error}"));
            self.file = None;
        }
    }
}
