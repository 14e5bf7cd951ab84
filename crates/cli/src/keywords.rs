//! The keywords that are highlighted, completed and suggested.
//!
//! The parser's own list has a thousand, among them common names of columns such as `id` and `name`.

const OPENING: &str = "ALTER COPY CREATE DEDUPLICATE DELETE DESCRIBE DROP EXPLAIN INSERT MERGE OPTIMIZE REORG RESET RESTORE \
    SELECT SET SHOW UPDATE VACUUM VALUES WITH";

const CLAUSES: &str = "ANALYZE BETWEEN CLUSTER COLUMN CONFLICT CONSTRAINT DETAIL DISTINCT DUPLICATES EVOLUTION EXCEPT EXTERNAL FROM GROUP \
    HAVING HISTORY INDEX INTERSECT INTO JOIN KEYS LIMIT LOCATION MATCHED NOTHING OFFSET OPTIONS ORDER OVERWRITE \
    PARTITIONED PRIMARY QUALIFY RECURSIVE RETAIN RETURNING SCHEMA SEQUENCE STORED TABLE TBLPROPERTIES UNION USING \
    VERSION WHERE";

const OTHERS: &str = "ADD ALL AND AS ASC BIGINT BOOLEAN BY CASE CAST CHECK CROSS DATE DECIMAL DELTA DESC DOUBLE \
    ELSE END EXISTS FALSE FILTER FULL IF ILIKE IN INNER INT INTERVAL IS LEFT LIKE NEW NOT NULL NULLS OF ON OR \
    OUTER OVER PARTITION REPLACE RIGHT TABLES TEXT THEN TIMESTAMP TIMESTAMPTZ TO TRUE VARCHAR VIEW WHEN";

/// Those that start a statement.
pub fn opening() -> impl Iterator<Item = &'static str> {
    OPENING.split(' ')
}

/// Those worth suggesting for a misspelt word. The others are too close to ordinary names.
pub fn of_clauses() -> impl Iterator<Item = &'static str> {
    opening().chain(CLAUSES.split(' '))
}

pub fn all() -> impl Iterator<Item = &'static str> {
    of_clauses().chain(OTHERS.split(' '))
}

pub fn contains(word: &str) -> bool {
    all().any(|keyword| keyword.eq_ignore_ascii_case(word))
}
