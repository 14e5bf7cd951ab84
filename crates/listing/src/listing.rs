//! Finds the files that a path, a folder or a pattern stands for.
//!
//! No file may be skipped silently, since its rows would be lost. Each file is either listed,
//! recognised as bookkeeping such as `_SUCCESS`, or reported as an error.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::datasource::listing::ListingTableUrl;
use datafusion::execution::SessionState;
use datafusion::object_store::{self, ObjectMeta, ObjectStore, ObjectStoreExt};
use futures::TryStreamExt;
use glob::{MatchOptions, Pattern};
use insert_new_common::{Error, Result, invalid};
use insert_new_delta::log::TableCache;
use insert_new_delta::store::parse_location;
use itertools::Itertools;
use url::Url;

const COMPRESSIONS: [&str; 5] = ["gz", "zst", "zstd", "bz2", "xz"];

/// Files in the order of their paths. Only [`Listing::so_far`] may have none.
#[derive(Debug, Clone)]
pub struct Listing {
    /// The store that holds the files.
    pub store: Arc<dyn ObjectStore>,
    /// The files.
    pub files: Vec<ListedFile>,
    /// The path as the user wrote it.
    pub path: String,
    pub url: ListingTableUrl,
    /// Files such as `_SUCCESS`, skipped because their name or a folder's starts with `_` or `.`.
    pub bookkeeping: Vec<ListedFile>,
    /// The part of `path` before the pattern.
    root: String,
    reads_subfolders: bool,
}

/// One file of a [`Listing`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ListedFile {
    /// Where it is, and which version of it was seen.
    pub meta: ObjectMeta,
    /// Its path, starting as the user's did.
    pub name: String,
    /// The folders between the user's path and the file, and the file's own name.
    pub parts: Vec<String>,
}

impl ListedFile {
    /// Such as `("csv", "gz")` or `("PARQUET", "")`. What follows the dot in `part.0001` is no extension.
    pub fn extensions(&self) -> (&str, &str) {
        let is_compression = |name: &str| COMPRESSIONS.contains(&name.to_lowercase().as_str());
        let (kind, compression) = match self.file_name().rsplit('.').collect_vec()[..] {
            [last, kind, _, ..] if is_compression(last) => (kind, last),
            [last, _] if is_compression(last) => ("", last),
            [kind, _, ..] => (kind, ""),
            _ => ("", ""),
        };
        (if kind.starts_with(|c: char| c.is_ascii_digit()) { "" } else { kind }, compression)
    }

    pub fn file_name(&self) -> &str {
        self.meta.location.filename().unwrap_or_default()
    }
}

impl Listing {
    pub async fn new(state: &SessionState, path: &str) -> Result<Self> {
        Self::unlisted(state, path)?.again().await
    }

    /// For a place where files keep arriving: it may have none yet, and they may be of several kinds.
    pub async fn so_far(state: &SessionState, path: &str) -> Result<Self> {
        let listing = Self::unlisted(state, path)?.list().await?;
        let url: &Url = listing.url.as_ref();
        if is_local(url, |local| !local.exists()) {
            return Err(invalid!(
                "there is no folder or file at '{}'; check the path, or make the folder",
                listing.root
            ));
        }
        Ok(listing)
    }

    fn unlisted(state: &SessionState, path: &str) -> Result<Self> {
        let (root, pattern) = split(path)?;
        let pattern = pattern.map(|pattern| Pattern::new(&any_case_extension(pattern))).transpose();
        let pattern = pattern.map_err(|error| {
            invalid!(
                "there is no file at '{path}', and it is not a valid pattern ({}); check the path",
                error.msg
            )
        })?;
        let mut url = parse_location(if root.is_empty() { "." } else { root })?;
        let store =
            Arc::clone(&TableCache::of(state)?.store(&url, &BTreeMap::new(), state.runtime_env())?.objects);
        if url.scheme() != "file" {
            url = Url::parse(&TableCache::connect(state, url.as_str(), &BTreeMap::new())?)
                .map_err(|error| invalid!("the URL is not valid ({error}); write it as s3://bucket/path"))?;
        }
        let is_folder = pattern.is_some() || root.ends_with('/') || is_local(&url, |local| local.is_dir());
        if is_folder && !url.path().ends_with('/') {
            url.set_path(&format!("{}/", url.path()));
        }
        let url = ListingTableUrl::try_new(url, pattern)?;
        Ok(Self {
            store,
            files: Vec::new(),
            path: path.to_owned(),
            bookkeeping: Vec::new(),
            root: root.to_owned(),
            reads_subfolders: !state.config_options().execution.listing_table_ignore_subdirectory,
            url,
        })
    }

    /// Lists the same path again.
    pub async fn again(&self) -> Result<Self> {
        let listing = self.list().await?;
        let path = &self.path;
        match self.pattern() {
            _ if !listing.files.is_empty() => listing.require_one_extension().map(|()| listing),
            Some(_) => Err(invalid!("no file matches '{path}'; check the pattern")),
            None => Err(invalid!("there is no file or Delta table at '{path}'; check the path")),
        }
    }

    /// A pattern may name several.
    pub fn require_one_extension(&self) -> Result<()> {
        let Some(first) = self.files.first().filter(|_| self.pattern().is_none()) else { return Ok(()) };
        let kind = first.extensions().0;
        match self.files.iter().find(|file| !file.extensions().0.eq_ignore_ascii_case(kind)) {
            Some(odd) => Err(self.mixed(first, odd)),
            None => Ok(()),
        }
    }

    /// Where the path leads, whatever the working folder.
    pub fn location(&self) -> String {
        format!("{}{}", self.url.as_str(), &self.path[self.root.len()..])
    }

    async fn list(&self) -> Result<Self> {
        let path = &self.path;
        let found =
            self.candidates().await.map_err(|error| Error::storage(&format!("read '{path}'"), &error))?;
        let found = found.into_iter().map(|meta| self.named(meta)).filter(|file| self.matches(file));
        let (bookkeeping, mut files): (Vec<_>, Vec<_>) = found.partition(|file| self.is_bookkeeping(file));
        files.sort_by(|a, b| a.meta.location.cmp(&b.meta.location));
        let is_flat = self.pattern().is_none() && !self.reads_subfolders;
        if let Some(deeper) = files.iter().find(|file| is_flat && !folders(file).is_empty()) {
            return Err(invalid!(
                "'{path}' has files in subfolders, such as {}, which would not be read; \
                 name the files with a pattern such as '{}/**/*{}'",
                deeper.file_name(),
                path.trim_end_matches('/'),
                format!(".{}", deeper.extensions().0).trim_end_matches('.')
            ));
        }
        Ok(Self { files, bookkeeping, ..self.clone() })
    }

    /// The URL under which a session's runtime finds `store`.
    pub fn store_url(&self) -> String {
        self.url.object_store().to_string()
    }

    /// The error for two files that cannot be read as one table.
    pub fn mixed(&self, one: &ListedFile, other: &ListedFile) -> Error {
        let path = &self.path;
        let one = one.file_name();
        let other = other.file_name();
        invalid!(
            "'{path}' holds both {one} and {other}; choose files of one kind with a pattern such as '*.csv'"
        )
    }

    pub fn is_pattern(&self) -> bool {
        self.pattern().is_some()
    }

    fn pattern(&self) -> Option<&Pattern> {
        self.url.get_glob().as_ref()
    }

    async fn candidates(&self) -> object_store::Result<Vec<ObjectMeta>> {
        let prefix = self.url.prefix();
        if !self.url.is_collection() {
            match self.store.head(prefix).await {
                Err(object_store::Error::NotFound { .. }) => {}
                found => return found.map(|file| vec![file]),
            }
        }
        if self.pattern().is_none_or(|pattern| pattern.as_str().contains('/') || pattern.as_str() == "**") {
            return self.store.list(Some(prefix)).try_collect().await;
        }
        // '*.csv' must not walk all that lies below the working folder.
        let mut level = self.store.list_with_delimiter(Some(prefix)).await?;
        for folder in
            level.common_prefixes.iter().filter(|folder| folder.filename().is_some_and(is_partition))
        {
            level.objects.extend(self.store.list(Some(folder)).try_collect::<Vec<_>>().await?);
        }
        Ok(level.objects)
    }

    fn named(&self, meta: ObjectMeta) -> ListedFile {
        let parts = self.url.strip_prefix(&meta.location).into_iter().flatten().map(str::to_owned);
        let parts = parts.filter(|part| !part.is_empty()).collect_vec();
        let slash =
            if parts.is_empty() || self.root.is_empty() || self.root.ends_with('/') { "" } else { "/" };
        ListedFile { name: format!("{}{slash}{}", self.root, parts.join("/")), meta, parts }
    }

    /// A pattern need not mention the folders of partitions.
    fn matches(&self, file: &ListedFile) -> bool {
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        let unpartitioned = folders(file).into_iter().chain([file.file_name()]).join("/");
        self.pattern().is_none_or(|pattern| {
            [file.parts.join("/"), unpartitioned].iter().any(|path| pattern.matches_with(path, options))
        })
    }

    fn is_bookkeeping(&self, file: &ListedFile) -> bool {
        let is_hidden = |part: &str| part.starts_with(['_', '.']) && !is_partition(part);
        !self.pattern().is_some_and(|pattern| pattern.as_str().split('/').any(is_hidden))
            && file.parts.iter().any(|part| is_hidden(part))
    }
}

fn is_partition(folder: &str) -> bool {
    folder.contains('=')
}

/// The subfolders that hold `file`, other than those of partitions.
fn folders(file: &ListedFile) -> Vec<&str> {
    file.parts.iter().dropping_back(1).map(String::as_str).filter(|part| !is_partition(part)).collect()
}

fn is_local(url: &Url, test: impl FnOnce(std::path::PathBuf) -> bool) -> bool {
    url.scheme() == "file" && url.to_file_path().is_ok_and(test)
}

/// Splits `path` into a literal prefix and a glob. A local name that exists is never taken as a glob.
fn split(path: &str) -> Result<(&str, Option<&str>)> {
    let is_remote = parse_location(path)?.scheme() != "file";
    let mut start = 0;
    for part in path.split('/') {
        let exists =
            || parse_location(&path[..start + part.len()]).is_ok_and(|url| is_local(&url, |at| at.exists()));
        if part.contains('*') && is_remote || part.contains(['*', '?', '[']) && !is_remote && !exists() {
            return Ok((&path[..start], Some(&path[start..])));
        }
        start += part.len() + 1;
    }
    Ok((path, None))
}

/// `*.csv` must also find `MARCH.CSV`.
fn any_case_extension(pattern: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '.';
    let tail = pattern.trim_end_matches(is_plain).len();
    let Some(dot) = pattern[tail..].find('.') else { return pattern.to_owned() };
    let either = |c: char| match c.is_ascii_alphabetic() {
        true => format!("[{}{}]", c.to_ascii_lowercase(), c.to_ascii_uppercase()),
        false => c.to_string(),
    };
    format!("{}{}", &pattern[..tail + dot], pattern[tail + dot..].chars().map(either).join(""))
}
