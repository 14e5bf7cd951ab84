//! The keywords that are highlighted, completed and suggested.
//!
//! The parser's own list has a thousand, among them common names of columns such as `id` and `name`.

const OPENING: &str = "ALTER COPY CREATE DELETE DESCRIBE DROP EXPLAIN INSERT MERGE OPTIMIZE RESET RESTORE \
    SELECT SET SHOW UPDATE VACUUM VALUES WITH";

const OTHERS: &str = "ADD ALL ANALYZE AND AS ASC BETWEEN BIGINT BOOLEAN BY CASE CAST CHECK COLUMN CONSTRAINT \
    CROSS DATE DECIMAL DELTA DESC DETAIL DISTINCT DOUBLE ELSE END EVOLUTION EXCEPT EXISTS EXTERNAL FALSE FILTER \
    FROM FULL GROUP HAVING HISTORY IF ILIKE IN INNER INT INTERSECT INTERVAL INTO IS JOIN KEYS LEFT LIKE LIMIT \
    LOCATION MATCHED NEW NOT NULL NULLS OF OFFSET ON OPTIONS OR ORDER OUTER OVER OVERWRITE PARTITION PARTITIONED \
    QUALIFY RECURSIVE REPLACE RETAIN RETURNING RIGHT SCHEMA SEQUENCE STORED TABLE TABLES TBLPROPERTIES TEXT THEN \
    TIMESTAMP TIMESTAMPTZ TO TRUE UNION USING VARCHAR VERSION VIEW WHEN WHERE";

/// Those that start a statement.
pub fn opening() -> impl Iterator<Item = &'static str> {
    OPENING.split(' ')
}

pub fn all() -> impl Iterator<Item = &'static str> {
    opening().chain(OTHERS.split(' '))
}

pub fn contains(word: &str) -> bool {
    all().any(|keyword| keyword.eq_ignore_ascii_case(word))
}
