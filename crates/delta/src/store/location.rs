//! Turns the paths and URLs that people write into one spelling for each place.

use std::path::{Component, Path, PathBuf};

use insert_new_common::{Error, Result};
use url::{Position, Url};

/// Whether a table name reads as a path or URL.
pub fn looks_like_path(name: &str) -> bool {
    name.contains(['/', '\\', '.'])
}

/// An absolute URL without a trailing slash. Local paths need not exist.
pub fn parse_location(text: &str) -> Result<Url> {
    let refuse = |problem: String| Err(Error::invalid_target(problem));
    if text.trim().is_empty() {
        return refuse("the path is empty; give a folder or a URL".into());
    }
    let path = if text.contains("://") {
        // The text is left out of these messages, since it may hold a secret.
        let mut url = match Url::parse(text) {
            Ok(url) => url,
            Err(error) => {
                return refuse(format!("the URL is not valid ({error}); write it as s3://bucket/path"));
            }
        };
        if url.password().is_some() || url.query().is_some() || url.fragment().is_some() {
            return refuse(
                "a URL cannot hold a password, '?' or '#'; give credentials in the environment \
                 or as OPTIONS of CREATE EXTERNAL TABLE"
                    .into(),
            );
        }
        if url.scheme() != "file" {
            let path = url.path().trim_end_matches('/').to_owned();
            url.set_path(&path);
            return Ok(url);
        }
        match url.to_file_path() {
            Ok(path) => path,
            Err(()) => return refuse(format!("'{url}' is not a local path; write it as file:///folder")),
        }
    } else {
        match (text.strip_prefix("~/"), std::env::home_dir()) {
            (Some(rest), Some(home)) => home.join(rest),
            _ => PathBuf::from(text),
        }
    };
    match std::path::absolute(path).map(|path| Url::from_file_path(resolve(&path))) {
        Ok(Ok(url)) => Ok(url),
        _ => refuse(format!("cannot resolve '{text}'; give an absolute path")),
    }
}

/// Follows links and `..` as the file system would, as far as the path exists.
fn resolve(path: &Path) -> PathBuf {
    let mut resolved = PathBuf::new();
    for component in path.components() {
        if component == Component::ParentDir {
            resolved.pop();
        } else {
            resolved.push(component);
            resolved = resolved.canonicalize().unwrap_or(resolved);
        }
    }
    resolved
}

pub fn with_scheme(url: &Url, scheme: &str) -> Url {
    Url::parse(&format!("{scheme}{}", &url[Position::AfterScheme..])).unwrap_or_else(|_| url.clone())
}
