//! Matching column and option names as people type them.

use std::collections::HashMap;

use itertools::Itertools;

use crate::{Result, invalid};

/// Whether two names are equal, ignoring letter case.
pub fn same(a: &str, b: &str) -> bool {
    match a.is_ascii() && b.is_ascii() {
        true => a.eq_ignore_ascii_case(b),
        false => folded(a).eq(folded(b)),
    }
}

fn folded(name: &str) -> impl Iterator<Item = char> {
    name.chars().flat_map(char::to_lowercase)
}

/// Like [`position`], for many lookups among the same names.
pub struct Positions(HashMap<String, usize>);

impl Positions {
    pub fn new(names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let mut positions = HashMap::new();
        for (position, name) in names.into_iter().enumerate() {
            positions.entry(folded(name.as_ref()).collect()).or_insert(position);
        }
        Self(positions)
    }

    pub fn get(&self, wanted: &str) -> Option<usize> {
        self.0.get(&folded(wanted).collect::<String>()).copied()
    }
}

/// Where `wanted` stands among `names`, ignoring letter case.
pub fn position(names: impl IntoIterator<Item = impl AsRef<str>>, wanted: &str) -> Option<usize> {
    names.into_iter().position(|name| same(name.as_ref(), wanted))
}

/// Splits `a, b` into names.
pub fn split(list: &str) -> Vec<String> {
    list.split(',').map(str::trim).filter(|name| !name.is_empty()).map(str::to_owned).collect()
}

/// Lists the valid names after an unknown one, leading with the nearest if it is close.
pub fn choices(wanted: &str, names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    const MAX_LISTED: usize = 40;
    let names = names.into_iter().map(|name| name.as_ref().to_owned()).collect_vec();
    // Comparing takes the product of two lengths, and a much longer name cannot be close.
    let distance = |name: &str| match wanted.len() > 2 * name.len() + 2 {
        true => usize::MAX,
        false => strsim::damerau_levenshtein(&name.to_lowercase(), &wanted.to_lowercase()),
    };
    let nearest = names.iter().min_by_key(|name| distance(name));
    let more = if names.len() > MAX_LISTED { ", ..." } else { "" };
    let listed = format!("choose from {}{more}", names.iter().take(MAX_LISTED).join(", "));
    match nearest.filter(|name| distance(name) <= wanted.len().div_ceil(4)) {
        Some(nearest) => format!("did you mean {nearest}? Otherwise {listed}"),
        None => listed,
    }
}

/// The first name that stands twice, ignoring letter case.
pub fn repeated<T: AsRef<str>>(names: &[T]) -> Option<&str> {
    names.iter().map(AsRef::as_ref).duplicates_by(|name| name.to_lowercase()).next()
}

/// The positions among `columns` of those that a clause names.
pub fn lookup(clause: &str, wanted: &[String], columns: &[&String]) -> Result<Vec<usize>> {
    if let Some(twice) = repeated(wanted) {
        return Err(invalid!("{clause} names {twice} twice; name each column once"));
    }
    let find = |name: &String| {
        position(columns, name).ok_or_else(|| {
            invalid!("{clause} names {name}, which is not a column; {}", choices(name, columns))
        })
    };
    wanted.iter().map(find).collect()
}
