//! Fixtures that make, age and remove files, as other writers and time would. See sql-tests/README.md.

use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use datafusion::parquet::data_type::{Int96, Int96Type};
use datafusion::parquet::file::writer::SerializedFileWriter;
use datafusion::parquet::schema::parser::parse_message_type;
use regex::Regex;

use crate::Outcome;

/// False if `command` is not one of these fixtures.
pub fn apply(command: &str) -> Outcome<bool> {
    let (line, text) = command.split_once('\n').unwrap_or((command, ""));
    match line.split(' ').collect::<Vec<_>>()[..] {
        ["write", path] => write(Path::new(path), text)?,
        ["remove", path] => fs::remove_file(path)?,
        ["age", path, hours] => age(Path::new(path), Duration::from_hours(hours.parse()?))?,
        ["int96", path, ref days @ ..] => write_int96(path, days)?,
        _ => return Ok(false),
    }
    Ok(true)
}

fn write(path: &Path, text: &str) -> Outcome<()> {
    let mut filled = text.to_owned();
    for found in Regex::new("<size ([^>]+)>")?.captures_iter(text) {
        filled = filled.replace(&found[0], &fs::metadata(&found[1])?.len().to_string());
    }
    fs::create_dir_all(path.parent().ok_or("the path has no folder")?)?;
    Ok(fs::write(path, filled)?)
}

fn age(path: &Path, by: Duration) -> Outcome<()> {
    if path.is_dir() {
        return path.read_dir()?.try_for_each(|entry| age(&entry?.path(), by));
    }
    Ok(File::options().write(true).open(path)?.set_modified(SystemTime::now() - by)?)
}

fn write_int96(path: &str, julian_days: &[&str]) -> Outcome<()> {
    let midnight = |day: &&str| Ok(Int96::from(vec![0, 0, day.parse()?]));
    let values = julian_days.iter().map(midnight).collect::<Outcome<Vec<_>>>()?;
    let schema = Arc::new(parse_message_type("message spark_schema { required int96 at; }")?);
    let mut file = SerializedFileWriter::new(File::create(path)?, schema, Arc::default())?;
    let mut group = file.next_row_group()?;
    let mut column = group.next_column()?.ok_or("the schema has no column")?;
    column.typed::<Int96Type>().write_batch(&values, None, None)?;
    column.close()?;
    group.close()?;
    Ok(file.close().map(drop)?)
}
