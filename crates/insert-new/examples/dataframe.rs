//! Writes a DataFrame with `INSERT NEW`: `cargo run --example dataframe`.

use datafusion::prelude::{SessionContext, col, lit};
use datafusion_insert_new::Duplicates;
use datafusion_insert_new::prelude::*;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let table = folder.path().join("first_seen").display().to_string();
    let ctx = SessionContext::new().with_insert_new();
    let visits =
        "SELECT * FROM (VALUES ('kiosk', 3), ('kiosk', 1), ('gate', 2), ('lift', 4)) v (device, day)";
    let visits = ctx.sql(visits).await?;

    // Two overlapping batches. Each device is stored once, with the first day that it was seen.
    for (last_day, expected) in [(3, 2), (4, 1)] {
        let outcome = visits
            .clone()
            .filter(col("day").lt_eq(lit(last_day)))?
            .insert_new(&table)
            .keys(["device"])
            .sequence_by([col("day")])
            .duplicates(Duplicates::First)
            .await?;
        println!("{} new, {} skipped", outcome.inserted, outcome.skipped);
        assert_eq!(outcome.inserted, expected);
    }
    Ok(())
}

#[test]
fn runs() {
    main().unwrap();
}
