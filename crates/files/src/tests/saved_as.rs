//! One table, saved in many ways.

use std::io::Write;
use std::sync::Arc;

use datafusion::assert_batches_eq;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::object_store::ObjectStoreExt;
use datafusion::object_store::chunked::ChunkedStore;
use datafusion::object_store::memory::InMemory;
use datafusion::prelude::SessionContext;
use datafusion_insert_new::prelude::*;

use super::query;
use crate::FileReadersExt;

const CLEAN: &str = "code,city,fare\n007,Málaga,1212.5\n7,\"Köln, \"\"Süd\"\"\nNord\",3.25\n";
const TABLE: &str =
    "code STRING, city STRING, fare DOUBLE | 007, Málaga, 1212.5 | 7, Köln, \"Süd\"\nNord, 3.25";

/// `CLEAN` with these between its fields and after its rows.
fn parted(delimiter: &str, ends: [&str; 3]) -> String {
    let rows =
        [["code", "city", "fare"], ["007", "Málaga", "1212.5"], ["7", "\"Köln, \"\"Süd\"\"\nNord\"", "3.25"]];
    rows.iter().zip(ends).map(|(row, end)| row.join(delimiter) + end).collect()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(bytes).unwrap();
    packer.finish().unwrap()
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

#[tokio::test]
async fn every_form_gives_the_clean_table() {
    let lf = ["\n"; 3];
    let forms: Vec<(&str, Vec<u8>)> = vec![
        ("clean.csv", CLEAN.into()),
        ("semicolons.csv", parted(";", lf).into()),
        ("tabs.TSV", parted("\t", lf).into()),
        ("bars.Txt", parted("|", lf).into()),
        ("declared.csv", format!("sep=:\r\n{}", parted(":", lf)).into()),
        ("crlf.csv", parted(",", ["\r\n"; 3]).into()),
        ("cr.csv", parted(",", ["\r"; 3]).into()),
        ("mixed.csv", parted(",", ["\r\n", "\r", ""]).into()),
        ("bom.csv", format!("\u{feff}{CLEAN}").into()),
        ("unicode.txt", utf16(&format!("\u{feff}{}", parted("\t", lf)), u16::to_le_bytes)),
        ("big-endian.csv", utf16(&format!("\u{feff}{CLEAN}"), u16::to_be_bytes)),
        ("unmarked.csv", utf16(CLEAN, u16::to_le_bytes)),
        ("windows.csv", encoding_rs::WINDOWS_1252.encode(CLEAN).0.into()),
        ("packed.csv.gz", gzip(CLEAN.as_bytes())),
        ("members.CSV.GZ", [gzip(&CLEAN.as_bytes()[..20]), gzip(&CLEAN.as_bytes()[20..])].concat()),
        ("packed.csv.zst", zstd::encode_all(CLEAN.as_bytes(), 1).unwrap()),
        ("misnamed.csv", gzip(&utf16(CLEAN, u16::to_le_bytes))),
        ("my files [2] (copy)/报告 [1] 100% #2?.csv", CLEAN.into()),
        ("title.csv", format!("Trips, March\n\n{CLEAN},,\n\n").into()),
        ("close-title.csv", format!("Trips,,\n{CLEAN}").into()),
        ("details.csv", format!("Report,Trips\nMade,2026-03-01\nBy,export\nPage,1\n\n{CLEAN}").into()),
        ("groups.csv", format!("Place,,Money\n{CLEAN}").into()),
        ("blanks.csv", format!("\n \n{}", parted(",", ["\n\n", "\n  \n,,\n", "\n\n"])).into()),
        ("trailing.csv", parted(",", [",\n"; 3]).into()),
        ("trailing-rows.csv", parted(";", ["\n", ";\n", ";\n"]).into()),
        ("trailing-header.csv", parted(",", [",\n", "\n", "\n"]).into()),
        ("spaced.csv", parted(", ", lf).into()),
        ("aligned.txt", parted(" | ", lf).into()),
        ("names.csv", CLEAN.replace("code,city,fare", " CODE ,City ,fare ").into()),
        (
            "continental.csv",
            format!("Trips, March\n{}", parted(";", lf).replace("1212.5", "1.212,5").replace(".25", ",25"))
                .into(),
        ),
        ("thousands.csv", CLEAN.replace("1212.5", "\"1,212.5\"").into()),
        ("spaces.csv", parted(";", lf).replace("1212.5", "1\u{a0}212,5").replace(".25", ",25").into()),
    ];
    for (name, bytes) in forms {
        let table = query(&[(name, &bytes)], &format!("SELECT * FROM '{{}}/{name}'")).await;
        assert_eq!(table.as_deref(), Ok(TABLE), "{name}");
    }
}

#[tokio::test]
async fn what_cannot_be_read_is_named() {
    let packed = gzip(CLEAN.repeat(50).as_bytes());
    let refused: [(&str, Vec<u8>, &str); 10] = [
        ("book.xlsx", b"PK\x03\x04".into(), "a workbook"),
        ("book.csv", b"PK\x03\x04rest".into(), "Excel workbook"),
        ("old.txt", b"\xd0\xcf\x11\xe0rest".into(), "a workbook"),
        ("short.csv.gz", packed[..packed.len() - 9].into(), "cut short"),
        (
            "russian.csv",
            encoding_rs::WINDOWS_1251.encode("id,city\n1,Москва\n").0.into(),
            "line 2: the text is neither",
        ),
        ("polish.csv", encoding_rs::WINDOWS_1250.encode("id,city\n1,Wrocław\n").0.into(), "encoding =>"),
        (
            "both.csv",
            b"id,city\n1,K\xc3\xb6ln\n2,K\xf6ln\n".into(),
            "line 2: this line is UTF-8, and another is not",
        ),
        (
            "halved.csv",
            [utf16("\u{feff}a\nb\n", u16::to_le_bytes), vec![0, 0xd8]].concat(),
            "line 3: the text is not valid",
        ),
        ("wide.csv", b"\xff\xfe\0\0a\0\0\0".into(), "UTF-32"),
        ("empty.csv", Vec::new(), "no rows and no header"),
    ];
    for (name, bytes, words) in refused {
        let error = query(&[(name, &bytes)], &format!("SELECT * FROM '{{}}/{name}'")).await.unwrap_err();
        assert!(error.contains(words) && error.contains(name), "{error}");
    }
}

#[tokio::test]
async fn a_named_encoding_is_used() {
    let bytes = encoding_rs::WINDOWS_1251.encode("city\nМосква\n").0;
    let table = query(&[("f", &bytes)], "SELECT * FROM read_csv('{}/f', encoding => 'windows-1251')").await;
    assert_eq!(table.unwrap(), "city STRING | Москва");
}

#[tokio::test]
async fn a_replacement_character_in_the_file_is_data() {
    const TEXT: &str = "note\na\u{fffd}b\n";
    let forms: [(&str, Vec<u8>); 4] = [
        ("utf-8", TEXT.into()),
        ("utf-16le", utf16(TEXT, u16::to_le_bytes)),
        ("utf-16be", utf16(TEXT, u16::to_be_bytes)),
        ("gb18030", encoding_rs::GB18030.encode(TEXT).0.into()),
    ];
    for (encoding, bytes) in forms {
        let sql = format!("SELECT * FROM read_csv('{{}}/f', encoding => '{encoding}')");
        let table = query(&[("f", &bytes)], &sql).await;
        assert_eq!(table.as_deref(), Ok("note STRING | a\u{fffd}b"), "{encoding}");
    }
}

#[tokio::test]
async fn a_malformed_sequence_is_an_error_that_names_its_line() {
    const START: &str = "note\n\u{fffd}\n";
    let little = |text| utf16(text, u16::to_le_bytes);
    let big = |text| utf16(text, u16::to_be_bytes);
    let forms = [
        ("utf-8", [START.as_bytes(), b"\xff\nb\n"].concat()),
        ("utf-16le", [little(START), vec![0, 0xd8], little("\n\u{fffd}\n")].concat()),
        ("utf-16be", [big(START), vec![0xdc, 0], big("\nb\n")].concat()),
        ("utf-16le", [little(START), vec![b'b']].concat()),
        ("shift_jis", b"note\na\n\x81\nb\n".into()),
    ];
    for (encoding, bytes) in forms {
        let sql = format!("SELECT * FROM read_csv('{{}}/f', encoding => '{encoding}')");
        let error = query(&[("f", &bytes)], &sql).await.unwrap_err();
        assert!(error.contains("line 3: the text is not valid in its encoding"), "{encoding}: {error}");
    }
}

#[tokio::test]
async fn a_store_may_stream_a_file_in_small_pieces() {
    let store = Arc::new(ChunkedStore::new(Arc::new(InMemory::new()), 3));
    let bytes = gzip(&utf16("city,day\nKöln,1969-12-31\n", u16::to_le_bytes));
    store.put(&"f.csv.gz".into(), bytes.into()).await.unwrap();
    let context = SessionContext::new().with_file_readers();
    context.register_object_store(ObjectStoreUrl::parse("memory://bucket").unwrap().as_ref(), store);
    let frame = context.run_sql("SELECT * FROM 'memory://bucket/f.csv.gz'").await.unwrap();
    let rule = "+------+------------+";
    let expected = [rule, "| city | day        |", rule, "| Köln | 1969-12-31 |", rule];
    assert_batches_eq!(expected, &frame.collect().await.unwrap());
}

#[tokio::test]
async fn utf16_without_a_mark_needs_no_latin_letters() {
    let bytes = utf16("имя\tгород\nАнастасия\tЕкатеринбург\n", u16::to_le_bytes);
    let table = query(&[("f.txt", &bytes)], "SELECT * FROM '{}/f.txt'").await;
    assert_eq!(table.unwrap(), "имя STRING, город STRING | Анастасия, Екатеринбург");
}

#[tokio::test]
async fn the_files_of_a_pattern_are_matched_by_name() {
    let files: [(&str, &[u8]); 5] = [
        ("in [1]/a.csv", b"id,fare\n1,1.5\n"),
        ("in [1]/b.CSV", b"FARE;Id;note\n\n2,5;02;x\n"),
        ("in [1]/day=2026-03-01/c=d.csv", b"id\n3\n"),
        ("in [1]/empty.csv", b""),
        ("in [1]/old/e.csv", b"id\n4\n"),
    ];
    let sql = "SELECT * FROM read_csv('{}/in [1]/*.csv', file_column => 'file', line_column => 'line')";
    assert_eq!(
        query(&files, sql).await.unwrap(),
        "id STRING, fare DOUBLE, note STRING, day DATE, file STRING, line BIGINT \
         | 1, 1.5, ∅, ∅, /in [1]/a.csv, 2 | 02, 2.5, x, ∅, /in [1]/b.CSV, 3 \
         | 3, ∅, ∅, 2026-03-01, /in [1]/day=2026-03-01/c=d.csv, 2"
    );
    assert_eq!(
        query(&files, "SELECT count(*) AS n FROM '{}/in [1]/**/*.csv'").await.unwrap(),
        "n BIGINT | 4"
    );
    assert!(
        query(&files, "SELECT * FROM '{}/*.tsv'").await.unwrap_err().contains("no file matches '/*.tsv'")
    );
}

#[tokio::test]
async fn a_column_is_found_as_the_statement_spells_it() {
    let files: [(&str, &[u8]); 1] = [("f.csv", b"tripId,CITY,Fare\n1,a,2\n")];
    let header = async |sql| query(&files, sql).await.unwrap().split(" | ").next().unwrap().to_owned();
    assert_eq!(header("SELECT * FROM '{}/f.csv'").await, "tripId BIGINT, city STRING, fare BIGINT");
    assert_eq!(
        header("SELECT tripid, \"CITY\", Fare FROM '{}/f.csv'").await,
        "tripid BIGINT, CITY STRING, fare BIGINT"
    );
    assert_eq!(
        header("SELECT * FROM read_csv('{}/f.csv', keep_case => true)").await,
        "tripId BIGINT, CITY STRING, Fare BIGINT"
    );
}
