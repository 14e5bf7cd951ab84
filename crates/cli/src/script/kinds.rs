//! What can be told of a statement from its text, even if it does not parse.

/// Whether a statement may write outside a Delta transaction, and so cannot say after an interruption whether it did.
pub fn writes_unwatched(text: &str) -> bool {
    let writers = ["insert", "create", "copy"];
    let mut words =
        text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).map(str::to_lowercase);
    words.next().is_some_and(|first| writers.contains(&first.as_str()))
        && words.next().as_deref() != Some("new")
}

/// Whether a statement seems to hold a credential, so that it is neither echoed nor remembered.
pub fn holds_secret(text: &str) -> bool {
    let text = text.to_lowercase();
    let certain = ["access_key", "account_key", "sas_key", "sas_token", "session_token", "client_secret"];
    let likely = ["secret", "password", "token", "_key", ".key", "sas", "credential", "connection_string"];
    let in_options = text.split_once("options").is_some_and(|(before, options)| {
        ["create", "external", "location", "copy"].iter().any(|word| before.contains(word))
            && likely.iter().any(|name| options.contains(name))
    });
    let in_url = text.split("://").skip(1).any(|url| {
        let url = url.split(['\'', '"', '`']).next().unwrap_or_default();
        url.contains('?') || url.split_once('@').is_some_and(|(user, _)| user.contains(':'))
    });
    in_options || in_url || certain.iter().any(|name| text.contains(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_writers_that_datafusion_may_run_are_unwatched() {
        let statements = ["COPY t TO 'f'", "insert into t VALUES (1)", "INSERT\nNEW INTO t", "DELETE FROM t"];
        assert_eq!(statements.map(writes_unwatched), [true, true, false, false]);
    }

    #[test]
    fn credentials_are_recognised() {
        for text in [
            "CREATE EXTERNAL TABLE t STORED AS DELTA LOCATION 's3://b' OPTIONS (aws_secret_access_key 'x')",
            "CRAETE EXTERNAL TABLE t OPTIONS (password 'x')",
            "SET aws.secret_access_key = 'x'",
            "SELECT * FROM 'az://c/t?sig=x'",
        ] {
            assert!(holds_secret(text), "{text}");
        }
        assert!(!holds_secret(
            "INSERT NEW INTO 'abfss://c@a/t' KEYS (id) OPTIONS (null_keys = 'reject') VALUES (1)"
        ));
    }
}
