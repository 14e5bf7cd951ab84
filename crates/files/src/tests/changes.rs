//! The file or the table changes after a statement was planned.

use datafusion::physical_plan::collect;
use datafusion::prelude::SessionContext;
use datafusion_insert_new::Error;
use datafusion_insert_new::prelude::*;

use crate::FileReadersExt;

#[tokio::test]
async fn a_guess_that_respells_a_key_yields_to_a_rival_who_made_it_text() {
    let (folder, context) = (tempfile::tempdir().unwrap(), SessionContext::new().with_file_readers());
    let root = folder.path().display();
    let load = |file| format!("INSERT NEW INTO '{root}/t' KEYS (id) SELECT * FROM '{root}/{file}.csv'");
    for (file, text) in [("fraction", "id\n1.50\n"), ("whole", "id\n7\n"), ("text", "id\n007\n1.50\n7\n")] {
        std::fs::write(folder.path().join(format!("{file}.csv")), text).unwrap();
    }
    let (fraction, whole) =
        (context.run_sql(load("fraction")).await.unwrap(), context.run_sql(load("whole")).await.unwrap());
    assert_eq!(context.run_sql(load("text")).outcome().await.unwrap().inserted, 3);

    whole.collect().await.unwrap();
    let error = Error::from(fraction.collect().await.unwrap_err());
    assert!(error.is_transient() && error.to_string().contains("made id a text column"), "{error}");
    let rerun = context.run_sql(load("fraction")).outcome().await.unwrap();
    assert_eq!((rerun.skipped, rerun.version), (1, Some(0)));
}

#[tokio::test]
async fn a_file_that_changes_between_the_passes_is_refused() {
    let (folder, context) = (tempfile::tempdir().unwrap(), SessionContext::new().with_file_readers());
    let file = folder.path().join("f.csv");
    std::fs::write(&file, "a,b\n1,2\n").unwrap();
    let frame = context.run_sql(format!("SELECT * FROM '{}'", file.display())).await.unwrap();
    let plan = frame.create_physical_plan().await.unwrap();
    std::fs::write(&file, "b,a\n20,10\n").unwrap();
    let error = Error::from(collect(plan, context.task_ctx()).await.unwrap_err());
    assert!(matches!(&error, Error::InvalidFile { problem, .. } if problem.contains("changed")), "{error}");
}
