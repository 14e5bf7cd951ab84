//! Runs `INSERT NEW` as SQL, with parameters: `cargo run --example sql`.

use datafusion::common::ScalarValue;
use datafusion::prelude::SessionContext;
use datafusion_insert_new::Error;
use datafusion_insert_new::prelude::*;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let table = ScalarValue::from(folder.path().join("trees").display().to_string());
    let ctx = SessionContext::new().with_insert_new();
    let plant = |id: i64, name: &str| {
        ctx.run_sql("INSERT NEW INTO $1 (id, name) KEYS (id) OPTIONS (conflicts = 'reject') VALUES ($2, $3)")
            .params(vec![table.clone(), id.into(), name.into()])
            .outcome()
    };

    // The first run creates the table, and a rerun adds nothing.
    assert!(plant(1, "ash").await?.created);
    assert_eq!(plant(1, "ash").await?.inserted, 0);

    // The same key with another name is a conflict, which this statement rejects.
    match plant(1, "birch").await {
        Err(Error::Rejected(rejection)) => println!("rejected: {}", rejection.examples[0]),
        other => return Err(format!("expected a rejection, got {other:?}").into()),
    }

    ctx.run_sql("SELECT * FROM $1").params(vec![table]).await?.show().await?;
    Ok(())
}

#[test]
fn runs() {
    main().unwrap();
}
