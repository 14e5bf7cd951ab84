//! JSON in its three styles.

use super::check;

#[tokio::test]
async fn every_style_gives_one_table() {
    let styles = [
        "{\"code\":\"007\",\"fare\":12.5}\n\n{\"fare\":3,\"CODE\":\"7\"}",
        "\u{feff}{\"code\":\"007\",\"fare\":12.5}\r\n{\"code\":\"7\",\"fare\":3}\r\n",
        " [{\"code\":\"007\",\"fare\":12.5},{\"code\":\"7\",\"fare\":3}]\n",
        "[\n  {\n    \"code\": \"007\",\n    \"fare\": 1.25e1\n  },\n  {\"code\": \"\\u0037\", \"fare\": 3},\n]",
        "{\n  \"code\": \"007\",\n  \"fare\": 12.5\n}\n{\"code\":\"7\",\"fare\":3}",
    ];
    check("read_json", &styles.map(|text| (text, "", "code STRING, fare DOUBLE | 007, 12.5 | 7, 3.0"))).await;
}

#[tokio::test]
async fn values_keep_their_digits_and_their_shape() {
    check("read_json", &[
        (r#"[{"id":123456789012345678901},{"id":1}]"#, "", "id STRING | 123456789012345678901 | 1"),
        (r#"[{"a":1.50},{"a":"x"},{"a":true},{"a":null},{}]"#, "", "a STRING | 1.50 | x | true | ∅ | ∅"),
        (r#"[{"a":"12","b":"true","c":""}]"#, "", "a STRING, b STRING, c STRING | 12, true, "),
        (r#"[{"a":1.234,"b":true},{"a":"NA","b":false}]"#, "", "a DOUBLE, b BOOLEAN | 1.234, true | ∅, false"),
        (r#"[{"a":"12,5"},{"a":1.5}]"#, "types => 'a DOUBLE'", "a DOUBLE | 12.5 | 1.5"),
        (r#"[{"at":"2026-03-01T10:00:00Z"}]"#, "", "at TIMESTAMPTZ | 2026-03-01T10:00:00Z"),
        (r#"[{"at":"01/02/2026"}]"#, "", "!date_order"),
        (
            r#"[{"o":{"x":1,"l":[1,2.5]}},{"o":{"y":"a","l":[]}},{"o":null}]"#,
            "",
            "o STRUCT<x BIGINT, l ARRAY<DOUBLE>, y STRING> | {x: 1, l: [1.0, 2.5], y: ∅} | {x: ∅, l: [], y: a} | ∅",
        ),
        (r#"[{"o":{ "x": [1, " "] }},{"o":5}]"#, "", r#"o STRING | {"x":[1," "]} | 5"#),
        (r#"[{"l":[1,"x"]}]"#, "types => 'l INT[]'", r#"!fit ARRAY<INT>: '[1,"x"]'"#),
        (r#"[{"a":1}]"#, "types => 'b DATE'", "a BIGINT, b DATE | 1, ∅"),
    ]).await;
}

#[tokio::test]
async fn faults_have_their_line() {
    let deep = format!("{{\"a\":{}{}}}", "[".repeat(100_000), "]".repeat(100_000));
    check(
        "read_json",
        &[
            ("{\"a\":1}\n{\"a\":\n{\"a\":3}\n", "", "!line 2: the row is not a JSON object"),
            ("{\"a\":\"x\n{\"a\":2}\n", "", "!line 1: the row is not a JSON object"),
            ("{\"a\":1}\n{\"a\":1,\"A\":2}\n", "", "!line 2: the object has two members of one name"),
            ("[{\"a\":1},\n5]", "", "!line 2: the row is not a JSON object"),
            ("[1, 2]", "", "!line 1: the row is not a JSON object"),
            ("[{\"a\":1},\n{\"a\":2}", "", "!line 2: the JSON ends too soon"),
            ("[{\"a\":1}\n{\"a\":2}]", "", "!line 2: the JSON lacks a comma"),
            ("[{\"a\":1}]\n[{\"a\":2}]", "", "!more follows the array"),
            ("[{\"a\":1},\n{\"a\":\nNaN}]", "", "!line 3: this is not JSON"),
            ("{\"a\":\"\\ud800\"}", "", "!line 1: column a takes only"),
            (&deep, "", "!line 1: the JSON nests deeper than the limit of 64"),
        ],
    )
    .await;
}
