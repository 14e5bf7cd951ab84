//! Headers, odd rows and ragged rows: each doubt is an error, and each error's option settles it.

use super::check;

#[tokio::test]
async fn headers() {
    check(
        "read_csv",
        &[
            ("1,a\n2,b\n", "", "!line 1: '1' looks like a value..header => false"),
            ("1,a\n2,b\nx,y\n3,c\n", "", "!line 1: '1' looks like a value"),
            ("1,a\n2,b\n", "header => false", "column1 BIGINT, column2 STRING | 1, a | 2, b"),
            ("1;a\n2;b\n", "header = false, names = 'id, name'", "id BIGINT, name STRING | 1, a | 2, b"),
            ("land,2025\na,1\n", "header => true", "land STRING, 2025 BIGINT | a, 1"),
            ("name\nSmith, John\nDoe, Jane\n", "", "!may be a title..skip => 1..delimiter"),
            ("name\nSmith, John\nDoe, Jane\n", "delimiter => ';'", "name STRING | Smith, John | Doe, Jane"),
            ("Names\nfirst,last\nJane,Doe\n", "skip => 1", "first STRING, last STRING | Jane, Doe"),
            ("Names, March\n\nfirst,last\nJane,Doe\n", "", "first STRING, last STRING | Jane, Doe"),
            ("first,last\n\nJane,Doe\n", "", "first STRING, last STRING | Jane, Doe"),
            ("a,b|c\n1,x|y\n", "", "!both ',' and '|'..delimiter =>"),
            ("a,b|c\n1,x|y\n", "sep => '|'", "a,b STRING, c STRING | 1,x, y"),
            ("id,tags\n1,a|b\n2,c|d\n", "", "id BIGINT, tags STRING | 1, a|b | 2, c|d"),
            (",a,,b\n0,x,,1\n", "", "column1 BIGINT, a STRING, b BIGINT | 0, x, 1"),
            ("a,A\n1,2\n", "", "!two columns are called 'A'..names =>"),
            ("a,A\n1,2\n", "names => 'a, b'", "a BIGINT, b BIGINT | 1, 2"),
            (
                "Account,Main\nCurrency,EUR\n\nDate,Amount\n2026-01-13,5\n",
                "",
                "!line 4: the header may be this line or line 1..skip => 3",
            ),
            ("name,,age\nAnn,Oslo,NA\nBob,Rome,3\n", "", "!may be a title"),
            (
                "name,,age\nAnn,Oslo,NA\nBob,Rome,3\n",
                "skip => 0",
                "name STRING, column2 STRING, age BIGINT | Ann, Oslo, ∅ | Bob, Rome, 3",
            ),
            ("name,city\nAnn,Oslo\n\nBob,Rome,x\n", "", "!may be a title"),
            ("a,b\n", "", "a STRING, b STRING"),
            ("a,b\n", "skip => 5", "!nothing is left"),
        ],
    )
    .await;
}

#[tokio::test]
async fn odd_rows() {
    check(
        "read_csv",
        &[
            ("site,area\n,m2\nA,5\nB,6\n", "", "!line 2: the row looks like units..odd_rows => 'skip'"),
            ("site,area\n,m2\nA,5\n", "odd_rows => 'skip'", "site STRING, area BIGINT | A, 5"),
            ("site,area\n,m2\nA,5\n", "odd_rows => 'keep'", "site STRING, area STRING | ∅, m2 | A, 5"),
            ("ref,city\nA-1,Rome\n7,Oslo\n", "", "ref STRING, city STRING | A-1, Rome | 7, Oslo"),
            ("ref,n\nABC,1\n7,2\n", "", "ref STRING, n BIGINT | ABC, 1 | 7, 2"),
            ("shop,n\nA,1\nB,2\nTotal:,3\n", "", "!line 4: the row looks like totals"),
            ("id,n\n1,1\n2,2\nTOTAL,3\n\n", "odd_rows => 'skip'", "id BIGINT, n BIGINT | 1, 1 | 2, 2"),
            ("shop,n\nA,1.5\nB,2\n,3.5\n", "", "!line 4: the row looks like totals"),
            ("id,n\n1,4\n2,5\nYhteensä,9\n", "", "!line 4: the row looks like totals"),
            ("shop,n\nA,1\nB,2\nTotal (2 shops),3\n", "", "!line 4: the row looks like totals"),
            (
                "shop,n\nA,1\nA Total,1\nB,2\nB Total,2\nGrand Total,3\n",
                "odd_rows => 'skip'",
                "shop STRING, n BIGINT | A, 1 | B, 2",
            ),
            (
                "id,a,b\n1,x,5\n2,y,6\nExported by hand,,\n",
                "",
                "!line 4: the row looks like totals or a footer",
            ),
            ("shop,n\nA,1\nB,2\nC,3\n", "", "shop STRING, n BIGINT | A, 1 | B, 2 | C, 3"),
            (
                "firm,n\nBP,1\nTotal,7\nTotal Recall,9\n",
                "",
                "firm STRING, n BIGINT | BP, 1 | Total, 7 | Total Recall, 9",
            ),
            ("region,city,n\nN,A,10\nN,B,20\nN,Total,30\n", "", "!line 4: the row looks like totals"),
            ("city,n\nA,$10\nB,$20\n**Grand Total**,$30\n", "", "!line 4: the row looks like totals"),
            ("city,n\nA,10\nB,20\nTotal (EUR),31\n", "", "!line 4: the row looks like totals"),
            ("city,n\nA,10\nB,20\nAll,30\n", "", "!line 4: the row looks like totals"),
            ("id,n\n1,10.33\n2,20.33\n3,30.33\n,61.00\n", "", "!line 5: the row looks like totals"),
            ("id,n\n1,0.30000000000000004\n2,0.1\n,0.4\n", "", "!line 4: the row looks like totals"),
            (
                "id,city,n\n1,A,10\n2,B,20\n,,30\nExported today,,\n",
                "odd_rows => 'skip'",
                "id BIGINT, city STRING, n BIGINT | 1, A, 10 | 2, B, 20",
            ),
            (
                "shop,n\nA,1\nA Total,1\nB,2\nB Total,2\n",
                "odd_rows => 'skip'",
                "shop STRING, n BIGINT | A, 1 | B, 2",
            ),
            ("id,temp,co2\n,°C,mg CO2/l\n1,2,3\n", "", "!line 2: the row looks like units"),
            (
                "name,land\nAnn,SE\nBob,NO\nCy,NO\n",
                "odd_rows => 'skip'",
                "name STRING, land STRING | Ann, SE | Bob, NO | Cy, NO",
            ),
            ("name,age\nAnn,?\nBob,3\n", "odd_rows => 'skip'", "name STRING, age STRING | Ann, ? | Bob, 3"),
            (
                "id,name,n\n1,a,10\n2,b,20\n3,c,\n",
                "odd_rows => 'skip'",
                "id BIGINT, name STRING, n BIGINT | 1, a, 10 | 2, b, 20 | 3, c, ∅",
            ),
            (
                "name,a,b\nAl,x,y\nBo,x,y\nCy,,\n",
                "odd_rows => 'skip'",
                "name STRING, a STRING, b STRING | Al, x, y | Bo, x, y | Cy, ∅, ∅",
            ),
            (
                "film,n\nUp,7\nTotal Recall,\nUs,6\n",
                "odd_rows => 'skip'",
                "film STRING, n BIGINT | Up, 7 | Total Recall, ∅ | Us, 6",
            ),
            (
                "a,n\nx,y\nz\nA,1\nB,2\nC,9\nend\n",
                "skip_first => 2, skip_last => 2",
                "a STRING, n BIGINT | A, 1 | B, 2",
            ),
            ("a,n\nA,1\n", "skip_first => 2, skip_last => 2", "a STRING, n STRING"),
            ("id,n\n1,1\nid,n\n2,2\n", "", "!line 3: the row repeats the header"),
            ("id,n\n1,1\nid,n\n2,2\n", "odd_rows => 'skip'", "id BIGINT, n BIGINT | 1, 1 | 2, 2"),
        ],
    )
    .await;
}

#[tokio::test]
async fn ragged_rows_and_quotes() {
    check(
        "read_csv",
        &[
            (
                "a,b\n1,\"x\ny\"\n2\n3,z\n",
                "",
                "!'/f', line 4: the row has 1 field, and the file has 2 columns: '2'",
            ),
            ("a,b\r1,x\r2,y,z\r3,z\r", "", "!line 3: the row has 3 fields"),
            ("a,b\n1,x,7\n2,y,8\n", "", "!line 2: the row has 3 fields"),
            ("id,name,note\n1,Ann,x\n2,Doe, Jane,\n3,Bo,y\n", "", "!line 3: the row has 4 fields..pad_rows"),
            ("a,b\n1\n2,y,\n", "pad_rows => true", "a BIGINT, b STRING | 1, ∅ | 2, y"),
            ("a,b\n1,x\n2,y,z\n", "pad_rows => true", "!line 3: the row has 3 fields"),
            ("a,b\n1,x\n2,\"y\n3,z\n", "", "!line 3: a quoted value starts here and never ends"),
            ("a,b\n1,\"Big\" Joe\n", "", "!line 2..goes on after its closing quote..quote => ''"),
            ("a,b\n1,\"Big\" Joe\n", "quote => ''", "a BIGINT, b STRING | 1, \"Big\" Joe"),
            ("a,b\n1,\"x \\\"y\\\" C:\\z\"\n", "escape => '\\'", "a BIGINT, b STRING | 1, x \"y\" C:\\z"),
            ("name\n,a b,\nc\n", "quote => ','", "name STRING | a b | c"),
            ("name\n\"a,\"b\"\nc,d\n", "escape => ','", "name STRING | a\"b | c,d"),
            (
                "sep=;\nk;v\n;1\nb;\n",
                "quote => ';'",
                "!line 1: sep= makes ';' the delimiter..cannot also quote",
            ),
            ("sep=,\nk,v\na,1\n", "escape => ','", "!line 1: sep= makes ',' the delimiter"),
            ("sep=;\nk,v\n;a,b;,1\n", "quote => ';', delimiter => ','", "k STRING, v BIGINT | a,b, 1"),
            ("a,b\n1,5\" pipe\n", "", "a BIGINT, b STRING | 1, 5\" pipe"),
            ("a,b\n1, x \n2,x\n", "", "a BIGINT, b STRING | 1,  x  | 2, x"),
            ("a,b\n1, x \n2,\" x\"\n", "trim => true", "a BIGINT, b STRING | 1, x | 2,  x"),
            ("a,b\n1,\"\"\n2,\n3,x\n", "", "a BIGINT, b STRING | 1, ∅ | 2, ∅ | 3, x"),
            ("a,b\n1,\"\"\n2,\n3,x\n", "null => ''", "a BIGINT, b STRING | 1,  | 2, ∅ | 3, x"),
            ("a,b\n-,-\n2,\n", "null => '-'", "a BIGINT, b STRING | ∅, ∅ | 2, "),
        ],
    )
    .await;
}

#[tokio::test]
async fn wrong_options() {
    let cases = [
        ("delimeter => ';'", "!has no option delimeter; did you mean delimiter?"),
        ("skip => 1, skip => 2", "!skip twice"),
        ("skip => 'x'", "!skip cannot be 'x'; give the number of lines"),
        ("delimiter => '::'", "!one ASCII character"),
        ("delimiter => '\"'", "!cannot also quote"),
        ("date_order => 'dym'", "!'dmy' or 'mdy' or 'ymd'"),
        ("encoding => 'klingon'", "!such as 'utf-8'"),
        ("types => 'idd INT'", "!types names idd..did you mean id?"),
        ("types => 'id'", "!names and types"),
        ("names => 'a'", "!has 2 columns, and names gives 1"),
        ("line_column => 'ID'", "!two columns called id"),
        ("skip => 1 + 1", "!1 + 1 is none of them"),
        ("';'", "!takes a path and then options"),
    ];
    check("read_csv", &cases.map(|(options, error)| ("id,name\n1,a\n", options, error))).await;
    check("read_json", &[("{\"a\":1}", "skip => 1", "!read_json has no option skip")]).await;
}
