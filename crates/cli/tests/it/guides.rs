//! Runs each guide in `docs/guides/` from top to bottom, in an empty folder.
//!
//! Each `sh` block is a script. A `text` block after it is all that it prints, where `...` stands for anything.
//! The Python package's tests run the `python` blocks, and those in other languages are not run.

use std::fs;
use std::path::Path;

use crate::support::{COMMAND, Process, Sandbox};

fn fits(printed: &str, expected: &str) -> bool {
    match expected.split_once("...") {
        None => printed == expected,
        Some((start, rest)) => printed.strip_prefix(start).is_some_and(|printed| {
            (0..=printed.len()).filter_map(|at| printed.get(at..)).any(|printed| fits(printed, rest))
        }),
    }
}

fn follow(guide: &Path) {
    let sandbox = Sandbox::new();
    let text = fs::read_to_string(guide).unwrap();
    let blocks: Vec<_> =
        text.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap()).collect();
    let path =
        format!("{}:{}", Path::new(COMMAND).parent().unwrap().display(), std::env::var("PATH").unwrap());
    let run = if guide.ends_with("python.md") { "python" } else { "sh" };
    assert!(blocks.iter().any(|(language, _)| *language == run), "{} runs nothing", guide.display());
    for (at, (_, script)) in blocks.iter().enumerate().filter(|(_, (language, _))| *language == "sh") {
        let expected = blocks.get(at + 1).filter(|(language, _)| *language == "text").map(|(_, text)| *text);
        let may_fail = expected.is_some_and(|text| text.contains("error"));
        let whole = format!("exec 2>&1\n{}\n{script}", if may_fail { "" } else { "set -e" });
        let finished = Process::start(sandbox.program("sh").env("PATH", &path).args(["-c", &whole])).finish();
        let printed = &finished.stdout;
        let report = format!("in {}, this:\n{script}printed:\n{printed}", guide.display());
        assert!(may_fail || finished.status == Some(0), "{report}");
        assert!(expected.is_none_or(|expected| fits(printed, expected)), "{report}");
    }
}

fn follow_all(with_curl: bool) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/guides");
    let mut guides: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    guides.retain(|guide| fs::read_to_string(guide).unwrap().contains("curl ") == with_curl);
    assert!(!guides.is_empty());
    std::thread::scope(|scope| guides.iter().for_each(|guide| _ = scope.spawn(|| follow(guide))));
}

#[test]
fn every_guide_runs_as_written() {
    follow_all(false);
}

#[test]
#[ignore = "needs curl; run scripts/test-stores.sh"]
fn every_guide_with_curl_runs_as_written() {
    follow_all(true);
}
