//! `new_files(path, options...)`: chooses the files that the statement's target has not loaded.

use std::sync::Arc;

use datafusion::execution::SessionState;
use datafusion::prelude::SessionContext;
use datafusion::sql::parser::Statement;
use datafusion_insert_new::Result;
use datafusion_insert_new::extension::Destination;
use datafusion_insert_new::ledger::{FileEntry, Ledger, PendingLoad, SegmentCache};
use datafusion_insert_new::source_files::{NEW_FILES, SourceFiles};
use insert_new_common::{Notices, invalid, names, text_hash};
use insert_new_listing::{ListedFile, Listing};
use itertools::Itertools;
use serde_json::json;
use sqlparser::ast;

use super::calls::{Call, take_calls};
use crate::error::{FileError, quoted};
use crate::file_set::{FileSet, Origin};
use crate::format::Format;
use crate::input::{Input, Pipes};
use crate::options::{Options, canonical_name, choose, option_names};

const OWN_OPTIONS: [&str; 5] = ["format", "max_bytes", "max_files", "name", "reload"];

pub struct NewFiles<'a> {
    state: &'a SessionState,
    /// Tells this call from the statement's others.
    call_id: &'a str,
    path: &'a str,
    destination: &'a Destination,
    load: &'a Arc<SourceFiles>,
    name: Option<String>,
    format: Option<Format>,
    max_files: usize,
    max_bytes: u64,
    reloads: bool,
    reader_options: Vec<(String, String)>,
}

impl<'a> NewFiles<'a> {
    pub fn new(
        state: &'a SessionState,
        call_id: &'a str,
        path: &'a str,
        call: &Call,
        destination: Option<&'a Destination>,
    ) -> Result<Self> {
        let Some((destination, load)) = destination.and_then(|to| Some((to, to.files.as_ref()?))) else {
            return Err(invalid!(
                "{NEW_FILES} works only in the query of an INSERT NEW, whose target remembers the files; \
                 to see what it would load, add OPTIONS (dry_run = true) there"
            ));
        };
        if Pipes::is_pipe(path) {
            return Err(invalid!(
                "'{path}' is a pipe, and {NEW_FILES} takes a folder or a pattern; write FROM '{path}'"
            ));
        }
        if let Some(twice) = call.options.iter().map(|(name, _)| name).duplicates().next() {
            return Err(invalid!("{NEW_FILES} is given {twice} twice; keep one"));
        }
        let mut new = Self {
            state,
            call_id,
            path,
            destination,
            load,
            name: None,
            format: None,
            max_files: usize::MAX,
            max_bytes: u64::MAX,
            reloads: false,
            reader_options: Vec::new(),
        };
        // CSV has every option that another format has.
        let known = [&OWN_OPTIONS[..], &option_names(Format::Csv.function())].concat();
        for (name, value) in &call.options {
            if !known.contains(&canonical_name(name)) {
                return Err(invalid!("{NEW_FILES} has no option {name}; {}", names::choices(name, &known)));
            }
            new.set(name, value).map_err(|expected| {
                invalid!("{NEW_FILES}: {name} cannot be {}; give {expected}", quoted(value))
            })?;
        }
        if new.reloads && (new.max_files < usize::MAX || new.max_bytes < u64::MAX) {
            return Err(invalid!(
                "{NEW_FILES}: with reload, every run would take the same first files; to read all again in rounds, give a new name"
            ));
        }
        Ok(new)
    }

    /// On failure, returns a description of the valid values.
    fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        match name {
            "name" => {
                self.name = Some(Some(value).filter(|name| !name.is_empty()).ok_or("some text")?.to_owned())
            }
            "format" => {
                let formats = [
                    ("csv", Format::Csv),
                    ("json", Format::Json),
                    ("parquet", Format::Parquet),
                    ("arrow", Format::Arrow),
                ];
                self.format = Some(choose(value, &formats)?);
            }
            "max_files" => {
                self.max_files = value.parse().ok().filter(|&count| count > 0).ok_or("a number above 0")?
            }
            "max_bytes" => {
                let size = value.trim_end_matches(['b', 'B']).to_uppercase();
                let bytes =
                    size.parse().ok().or_else(|| SessionContext::parse_capacity_limit(name, &size).ok());
                self.max_bytes =
                    bytes.filter(|&bytes| bytes > 0).ok_or("a number of bytes, or a size such as '500M'")?
                        as u64;
            }
            "reload" => self.reloads = choose(value, &[("true", true), ("false", false)])?,
            _ => self.reader_options.push((name.to_owned(), value.to_owned())),
        }
        Ok(())
    }

    pub async fn open(self, cache: &SegmentCache) -> Result<FileSet> {
        let load = self.load;
        let mut listing = Listing::so_far(self.state, self.path).await?;
        let name = self.name.clone().map_or_else(|| self.default_name(&listing), Ok)?;
        let ledger =
            Ledger::open(&load.table, load.base.as_ref(), name, cache, &Notices::of(self.state.config()))
                .await?;

        let usual =
            usual_extension(&listing.files).filter(|_| load.quarantines_files() && !listing.is_pattern());
        let store = listing.store_url();
        let all = std::mem::take(&mut listing.files)
            .into_iter()
            .map(|file| (entry(&store, &file), file))
            .collect_vec();
        let listed = all.iter().map(|(entry, _)| entry.fingerprint()).collect();
        let is_new =
            |(entry, _): &(FileEntry, _)| self.reloads || !ledger.has(entry, load.quarantines_files());
        let mut backlog = all.into_iter().filter(is_new).collect_vec();

        let mut count = self.first_round(&backlog);
        let files = loop {
            let mut chosen = listing.clone();
            chosen.files.extend(backlog[..count].iter().map(|(_, file)| file.clone()));
            let files = self.read(chosen, usual.as_deref()).await?;
            // Until there is a table, nothing is remembered, so empty and broken files must not fill every round.
            if files.has_columns() || load.base.is_some() || count == backlog.len() {
                break files;
            }
            count += self.first_round(&backlog[count..]);
        };
        backlog.truncate(count);
        let name = ledger.name.clone();
        let claimed =
            backlog.into_iter().map(|(entry, file)| FileEntry { name: file.name, ..entry }).collect();
        match load.add_load(PendingLoad { ledger, source: listing.location(), files: claimed, listed }) {
            true => Ok(files),
            false => Err(invalid!("two calls of {NEW_FILES} have the name '{name}'; give each its own")),
        }
    }

    /// How many of `backlog` fit the limits. One file always does.
    fn first_round(&self, backlog: &[(FileEntry, ListedFile)]) -> usize {
        let mut bytes = 0;
        let fits = |(at, (entry, _)): &(usize, &(FileEntry, _))| {
            bytes += entry.size;
            *at == 0 || bytes <= self.max_bytes
        };
        backlog.iter().take(self.max_files).enumerate().take_while(fits).count()
    }

    /// Files that lack the `usual` extension are set aside.
    async fn read(&self, mut listing: Listing, usual: Option<&str>) -> Result<FileSet> {
        if let Some(usual) = usual.filter(|_| self.format.is_none()) {
            for odd in listing.files.extract_if(.., |file| !file.extensions().0.eq_ignore_ascii_case(usual)) {
                let problem = "its extension is not that of the folder's other files; move it, or choose files with a pattern";
                self.load.set_aside(&FileError::new(problem).in_file(&odd.name));
            }
        }
        let format = match self.format {
            Some(format) => format,
            None if listing.files.is_empty() => Format::Csv,
            None => {
                listing.require_one_extension()?;
                Format::of_files(&listing).await?.ok_or_else(|| {
                    let file = &listing.files[0].name;
                    invalid!("the format of '{file}' is unknown; choose files with a pattern, or give {NEW_FILES} format => 'csv'")
                })?
            }
        };
        let options = Options::parse(self.state, format, &self.reader_options)?;
        let origin = Origin::New(self.path.to_owned(), Input::all_listed(&listing).into());
        FileSet::open(self.state, origin, format, options, Some(self.load)).await
    }

    /// A hash of the statement's parts that decide which rows a file gives. It is stored, so its parts must never change.
    fn default_name(&self, listing: &Listing) -> Result<String> {
        let mut query = String::new();
        let mut params = "";
        if let Some((written, values)) = &self.load.written {
            let mut statement = Statement::Statement(Box::new(ast::Statement::Query(written.clone())));
            take_calls(self.state, &mut statement, &[NEW_FILES])?;
            (query, params) = (statement.to_string(), values);
        }
        let keys = self.destination.keys.iter().map(|key| key.to_lowercase()).sorted().collect_vec();
        let options = self.reader_options.iter().sorted().collect_vec();
        let parts =
            json!([query, params, self.call_id, listing.location(), options, keys, self.destination.listed]);
        Ok(format!("query-{:016x}", text_hash(&parts.to_string()) >> 64))
    }
}

fn entry(store: &str, file: &ListedFile) -> FileEntry {
    let meta = &file.meta;
    FileEntry {
        url: format!("{store}{}", meta.location),
        size: meta.size,
        tag: meta.e_tag.clone().unwrap_or_else(|| meta.last_modified.to_rfc3339()),
        quarantined: false,
        name: String::new(),
    }
}

/// Of the extensions that name a format, the one that more than half of the files with such an extension have.
fn usual_extension(files: &[ListedFile]) -> Option<String> {
    let readable = files.iter().filter(|file| matches!(Format::of_extension(file), Ok(Some(_))));
    let counts = readable.map(|file| file.extensions().0.to_lowercase()).counts();
    let all: usize = counts.values().sum();
    counts.into_iter().find(|(_, count)| 2 * count > all).map(|(extension, _)| extension)
}
