"""The engine's errors as exceptions."""

import re
from typing import Any


class Error(Exception):
    """A statement failed. The table is unchanged, except after `OutcomeUnknownError` and `AfterCommitError`."""

    code: str = "error"
    """The kind of error, as a word that never changes."""
    retryable: bool = False
    """Whether the same call may succeed if it is simply made again."""


class StatementError(Error):
    """The SQL, the keys or the options are wrong, or the query failed."""


class TableError(Error):
    """The target is not a Delta table, is damaged, or needs a feature that is not supported."""


class RejectedError(Error):
    """Rows of the batch broke a rule."""

    table: str
    rule: str
    """The rule, such as `conflicts` or `not_null`."""
    rows: int
    """How many rows broke it."""
    examples: list[dict[str, dict[str, str]]]
    """A few of them. Each has its `key`, and the `incoming` and `stored` values at fault, as text by column."""


class InvalidFileError(Error):
    """A source file is ambiguous or damaged, or has a row that cannot be read."""

    file: str
    line: int | None


class ConcurrencyError(Error):
    """Other writers changed the table, or kept committing first."""


class StorageError(Error):
    """A disk or an object store refused or failed."""


class OutOfResourcesError(Error):
    """The memory limit or the spill disk is too small."""


class OutcomeUnknownError(Error):
    """The commit of `version` was sent, and whether it landed could not be learned."""

    version: int


class AfterCommitError(Error):
    """The rows were committed as `version`, but `RETURNING` could not deliver them."""

    version: int


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped a statement."""

    committed: bool | None = None
    """Whether the statement took effect. `None` if that is unknown."""
    version: int | None = None
    """The version that it committed."""


_CLASSES: dict[str, type[Error]] = {
    "syntax": StatementError,
    "invalid_statement": StatementError,
    "query": StatementError,
    "invalid_target": TableError,
    "unsupported_feature": TableError,
    "damaged_table": TableError,
    "rejected": RejectedError,
    "invalid_file": InvalidFileError,
    "table_changed": ConcurrencyError,
    "lost_race": ConcurrencyError,
    "storage": StorageError,
    "out_of_resources": OutOfResourcesError,
    "outcome_unknown": OutcomeUnknownError,
    "after_commit": AfterCommitError,
}

# The engine's advice names the command's flags and the Rust API.
_ADVICE = {
    r"start the command with --allow-destructive=(\w+), or pass \S+ to with_delta_sql\(\)": (
        r"connect with allow_destructive=['\1']"
    ),
    r"raise --memory-limit( \(datafusion.runtime.memory_limit\))?": "raise connect()'s memory_limit",
    r"warehouse folder \(--warehouse": "warehouse folder (connect(warehouse=...)",
    r"with --param, or with params\(\)": "in params",
}


def error_of(facts: dict[str, Any]) -> Error:
    """The exception for an error as the engine gives it in JSON. Each fact becomes an attribute."""
    facts = dict(facts)
    message = facts.pop("message")
    for advice, ours in _ADVICE.items():
        message = re.sub(advice, ours, message)
    error = _CLASSES.get(facts["code"], Error)(message)
    vars(error).update(facts)
    return error


# Advice in SQL, and what it means to a caller of `insert`.
_KEYWORDS = {
    "KEYS (": "KEYS is keys=[...]",
    "OPTIONS (": "OPTIONS (name = 'value') is name='value'",
    "SCHEMA EVOLUTION": "WITH SCHEMA EVOLUTION is schema_evolution='additive'",
    "SEQUENCE BY": "SEQUENCE BY is sequence_by=[...]",
    "PARTITIONED BY": "PARTITIONED BY is partitioned_by=[...]",
    "CAST(": "there is no CAST: give the frame's column that type",
    "in the query": "there is no query: convert the frame's column, or use Session.sql",
    "with AS": "there is no AS: rename the frame's column",
}


def with_keywords(message: str) -> str:
    """Adds how `insert` spells the clauses that a message names. The message may quote data, so it stays as it is."""
    named = [meaning for clause, meaning in _KEYWORDS.items() if clause in message]
    return f"{message}\nIn insert(), {'; '.join(named)}." if named else message
