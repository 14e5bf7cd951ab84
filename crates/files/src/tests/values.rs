//! The type and the values of one column.

use super::check;

/// Each case has its values parted by `/ `, which become column `v` beside a column of text.
async fn check_column(delimiter: &str, cases: &[(&str, &str, &str)]) {
    let cases: Vec<_> = cases
        .iter()
        .map(|(values, options, expected)| {
            let rows: String =
                values.split(" / ").map(|value| format!("\"{value}\"{delimiter}1\n")).collect();
            let table = match expected.split_once(": ").filter(|_| !expected.starts_with('!')) {
                Some((kind, values)) => {
                    format!("v {kind}, n BIGINT | {}, 1", values.replace(" / ", ", 1 | "))
                }
                None => expected.to_string(),
            };
            (format!("v{delimiter}n\n{rows}"), *options, table)
        })
        .collect();
    check(
        "read_csv",
        &cases
            .iter()
            .map(|(text, options, table)| (text.as_str(), *options, table.as_str()))
            .collect::<Vec<_>>(),
    )
    .await;
}

#[tokio::test]
async fn codes_and_long_numbers_stay_exact() {
    check_column(
        ",",
        &[
            ("007 / 7", "", "STRING: 007 / 7"),
            ("123456789012345678901 / 1", "", "STRING: 123456789012345678901 / 1"),
            (
                "9223372036854775807 / -9223372036854775808",
                "",
                "BIGINT: 9223372036854775807 / -9223372036854775808",
            ),
            (
                "12345678 / 99999999 / 1234567/ / 1234567:",
                "",
                "STRING: 12345678 / 99999999 / 1234567/ / 1234567:",
            ),
            ("12345678 / 99999999 / 1000000000000007", "", "BIGINT: 12345678 / 99999999 / 1000000000000007"),
            ("9223372036854775808", "", "STRING: 9223372036854775808"),
            ("9007199254740993 / 0.5", "", "DECIMAL(38, 1): 9007199254740993.0 / 0.5"),
            ("0.30000000000000004 / 1e-7 / 2.5E+3", "", "DOUBLE: 0.30000000000000004 / 1e-7 / 2500.0"),
            ("1.000000000000000056e-01", "", "DOUBLE: 0.1"),
            ("0.1234567890123456789012", "", "DECIMAL(38, 22): 0.1234567890123456789012"),
            ("999999999.99999999", "", "DECIMAL(38, 8): 999999999.99999999"),
            ("1e999 / 1.5", "", "STRING: 1e999 / 1.5"),
            ("12E3 / 45", "", "STRING: 12E3 / 45"),
            ("+4712345678", "", "STRING: +4712345678"),
            ("192.168.100.200", "", "STRING: 192.168.100.200"),
            ("1.2.24 / 10-11-12", "", "STRING: 1.2.24 / 10-11-12"),
            ("007 / 12.0 / 1e2", "types => 'v INT'", "INT: 7 / 12 / 100"),
            ("1.5", "types => 'v BIGINT'", "!line 2: column v takes only values that fit BIGINT: '1.5'"),
            (
                "1 / 300",
                "types => 'v TINYINT'",
                "!line 3: column v takes only values that fit TINYINT: '300'",
            ),
            ("1.23457E+15", "types => 'v BIGINT'", "!line 2..'1.23457E+15'"),
            ("1.50 / NA", "types => 'v STRING'", "STRING: 1.50 / NA"),
        ],
    )
    .await;
}

#[tokio::test]
async fn decimal_marks() {
    check_column(
        ",",
        &[
            ("1,234.5 / 1,234 / −2", "", "DOUBLE: 1234.5 / 1234.0 / -2.0"),
            ("1,234,567 / 12,34,567 / 1'000", "", "BIGINT: 1234567 / 1234567 / 1000"),
            ("1.234", "", "DOUBLE: 1.234"),
            ("12,5 / 1,234", "", "DOUBLE: 12.5 / 1.234"),
            ("5 / 1,234", "", "!line 3: '1,234' in column v..decimal => '.'"),
            ("1,234", "decimal => '.'", "BIGINT: 1234"),
            ("1,234", "decimal => ','", "DOUBLE: 1.234"),
            ("1,234", "types => 'v BIGINT'", "BIGINT: 1234"),
            ("1,5 / 1.234", "", "!'1.234' in column v"),
            ("1.5 / 2.5 / 3,5", "types => 'v DECIMAL(4, 1)'", "!line 4..'3,5'"),
        ],
    )
    .await;
    check_column(
        ";",
        &[
            ("1.234", "", "!'1.234' in column v"),
            ("1,234", "", "!'1,234' in column v"),
            ("192.168.100.200", "", "STRING: 192.168.100.200"),
            ("1.234 / 0,5", "", "DOUBLE: 1234.0 / 0.5"),
            ("1.234 / 0.5", "", "DOUBLE: 1.234 / 0.5"),
            ("1.234,56", "types => 'v DECIMAL(6, 2)'", "DECIMAL(6, 2): 1234.56"),
        ],
    )
    .await;
    check(
        "read_csv",
        &[
            ("a;b\n1.234;0,5\n", "", "a BIGINT, b DOUBLE | 1234, 0.5"),
            ("a;b\n1.500;03.2026\n", "", "!'1.500' in column a"),
            ("a;b\n1.500;2.5\n", "", "!'1.500' in column a"),
            ("a;b\n1.10;0,5\n", "", "a STRING, b DOUBLE | 1.10, 0.5"),
            ("a,b\n007,1.50\n", "all_text => true", "a STRING, b STRING | 007, 1.50"),
        ],
    )
    .await;
}

#[tokio::test]
async fn missing_values_and_booleans() {
    check_column(
        ",",
        &[
            ("1 / NA / null / N/A / #N/A /  ", "", "BIGINT: 1 / ∅ / ∅ / ∅ / ∅ / ∅"),
            ("2026-03-01 / NULL / NaN", "", "DATE: 2026-03-01 / ∅ / ∅"),
            ("NA / SE / NULL", "", "STRING: NA / SE / NULL"),
            ("NA", "", "STRING: NA"),
            ("1 / NaN / -inf", "", "DOUBLE: 1.0 / NaN / -inf"),
            ("1.5 / #DIV/0!", "", "!line 3..'#DIV/0!'"),
            ("TRUE / false / NA", "", "BOOLEAN: true / false / ∅"),
            ("Yes / no", "", "BOOLEAN: true / false"),
            ("Y / N", "", "BOOLEAN: true / false"),
            ("NO / NO", "", "STRING: NO / NO"),
            ("F / F", "", "STRING: F / F"),
            ("1 / 0 / f", "types => 'v BOOLEAN'", "BOOLEAN: true / false / false"),
            ("2", "types => 'v BOOLEAN'", "!fit BOOLEAN: '2'"),
        ],
    )
    .await;
}

#[tokio::test]
async fn dates_and_times() {
    check_column(",", &[
        (
            "2026-03-01 / 2026/3/2 / 3 Mar 2026 / 04-MAR-2026 / March 5, 2026 / 6. September 2026",
            "",
            "DATE: 2026-03-01 / 2026-03-02 / 2026-03-03 / 2026-03-04 / 2026-03-05 / 2026-09-06",
        ),
        ("01/02/2026", "", "!line 2: '01/02/2026' in column v may start with its day or its month..date_order"),
        ("01.02.2026", "", "!date_order"),
        ("01/02/2026", "types => 'v DATE'", "!date_order"),
        ("01/02/2026", "date_order => 'dmy'", "DATE: 2026-02-01"),
        ("01/02/2026", "date_order => 'mdy'", "DATE: 2026-01-02"),
        ("01/02/2026 / 31/01/2026", "", "DATE: 2026-02-01 / 2026-01-31"),
        ("1/2/2026 / 1/31/2026", "", "DATE: 2026-01-02 / 2026-01-31"),
        ("02/02/2026", "", "DATE: 2026-02-02"),
        ("31/01/2026 / 01/31/2026", "", "!starts with its day, and '01/31/2026' on line 3 with its month"),
        ("01/31/2026", "date_order => 'dmy'", "!fit DATE: '01/31/2026'"),
        ("31/01/26", "", "!a year of two digits"),
        ("31/01/26 / 1-Feb-69", "date_order => 'dmy'", "DATE: 2026-01-31 / 1969-02-01"),
        ("2026-02-28 / 2026-02-30", "", "!line 3..'2026-02-30'"),
        ("20260301", "types => 'v DATE'", "DATE: 2026-03-01"),
        ("46082", "types => 'v DATE'", "!fit DATE: '46082'"),
        (
            "2026-03-01 / 2026-03-01T10:00:00.5 / 2026-03-01 12:05 AM / 13/03/2026 1:05:09 pm",
            "",
            "TIMESTAMP: 2026-03-01T00:00:00 / 2026-03-01T10:00:00.500 / 2026-03-01T00:05:00 / 2026-03-13T13:05:09",
        ),
        (
            "2026-03-01T10:00:00Z / 2026-03-01 10:00:00+01 / 2026-03-01 10:00:00 -0530 / 2026-03-01 10:00 UTC",
            "",
            "TIMESTAMPTZ: 2026-03-01T10:00:00Z / 2026-03-01T09:00:00Z / 2026-03-01T15:30:00Z / 2026-03-01T10:00:00Z",
        ),
        ("2026-03-01 10:00:00.123456789+01:00", "", "TIMESTAMPTZ: 2026-03-01T09:00:00.123456789Z"),
        ("2026-03-01 10:00:00", "types => 'v TIMESTAMPTZ'", "TIMESTAMPTZ: 2026-03-01T10:00:00Z"),
    ]).await;
}
