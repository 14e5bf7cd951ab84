//! Files of many chunks, and the limits.

use itertools::Itertools;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::query;

/// Text that is likely to mislead whatever looks for the end of a record.
fn awkward(random: &mut StdRng) -> String {
    const PIECES: [&str; 10] =
        ["\"", "\n", "\r\n", ",", "\\", "}", "],", "é", " ", "a long run of plain text, to fill chunks"];
    let pieces = (0..random.random_range(0..60)).map(|_| PIECES[random.random_range(0..PIECES.len())]);
    format!("<{}>", pieces.collect::<String>())
}

#[tokio::test]
async fn no_row_is_lost_or_moved_between_chunks() {
    let mut random = StdRng::seed_from_u64(7);
    let notes = (0..15_000).map(|_| awkward(&mut random)).collect_vec();
    let rows = |row: &dyn Fn(usize, &String) -> String| {
        notes.iter().enumerate().map(|(id, note)| row(id, note)).collect_vec()
    };
    let csv = rows(&|id, note| format!("{id},\"{}\"\r\n", note.replace('"', "\"\"")));
    let json =
        rows(&|id, note| format!("{{\"id\":{id},\"note\":{}}}", serde_json::Value::from(note.as_str())));
    let expected =
        format!("id BIGINT, note STRING | {}", rows(&|id, note| format!("{id}, {note}")).join(" | "));
    let csv = format!("id,note\r\n{}", csv.concat());
    let files = [
        ("f.csv", csv.clone()),
        ("lines.json", json.join("\r\n")),
        ("array.json", format!("[{}]", json.join(","))),
        ("spread.json", json.iter().map(|object| object.replacen('{', "{\n", 1)).join("")),
    ];
    for (name, text) in files {
        assert!(text.len() > 2 * crate::input::CHUNK_BYTES);
        let table = query(&[(name, text.as_bytes())], &format!("SELECT * FROM '{{}}/{name}'")).await.unwrap();
        assert!(table == expected, "{name}");
    }
    let error = query(&[("f.csv", format!("{csv}ragged").as_bytes())], "SELECT count(*) FROM '{}/f.csv'")
        .await
        .unwrap_err();
    assert!(error.contains(&format!("line {}:", csv.matches('\n').count() + 1)), "{error}");
}

#[tokio::test]
async fn the_last_row_has_a_say_in_types_and_encoding() {
    let rows = (0..30_000)
        .map(|id| format!("{id},{id},01/02/2026,a row that is long enough to fill chunks\n"))
        .join("");
    let bytes = [b"id,ref,day,note\n", rows.as_bytes(), b"30000,A-1,13/02/2026,K\xf6ln\n"].concat();
    let files = [("f.csv", &bytes[..])];
    let table = query(
        &files,
        "SELECT ref, day, left(note, 4) AS note FROM '{}/f.csv' WHERE id IN (0, 30000) ORDER BY id",
    );
    assert_eq!(
        table.await.unwrap(),
        "ref STRING, day DATE, note STRING | 0, 2026-02-01, a ro | A-1, 2026-02-13, Köln"
    );
}

#[tokio::test]
async fn past_a_limit_the_file_is_refused() {
    let endless = "x".repeat(65 << 20);
    let names = |format: fn(usize) -> String| (0..20_000).map(format).join(",");
    let cases = [
        (
            "f.csv",
            format!("a,b\n1,2\n3,\"{endless}"),
            "line 3: the row that starts here is longer than the limit of 64 MiB",
        ),
        (
            "f.json",
            format!("[{{\"a\":\"{endless}"),
            "line 1: the row that starts here is longer than the limit of 64 MiB",
        ),
        ("f.csv", names(|column| format!("c{column}")), "more than the limit of 16384 columns"),
        (
            "f.json",
            format!("{{{}}}", names(|column| format!("\"c{column}\":1"))),
            "more than the limit of 16384 distinct members",
        ),
    ];
    for (name, text, words) in cases {
        let error =
            query(&[(name, text.as_bytes())], &format!("SELECT * FROM '{{}}/{name}'")).await.unwrap_err();
        assert!(error.contains(words), "{error}");
    }
}

#[tokio::test]
async fn an_object_whose_keys_are_data_stays_json() {
    let text = (0..2000).map(|id| format!("{{\"id\":{id},\"seen\":{{\"user{id}\":1}}}}\n")).join("");
    let table = query(&[("f.json", text.as_bytes())], "SELECT seen FROM '{}/f.json' WHERE id = 7").await;
    assert_eq!(table.unwrap(), "seen STRING | {\"user7\":1}");
}
