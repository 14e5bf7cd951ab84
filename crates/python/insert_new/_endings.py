"""Turns the end of a statement into a result or an exception, and logs its notices."""

import json
import logging
from typing import Any, NoReturn

from ._errors import Interrupted, error_of, with_keywords
from ._native import Ending
from ._results import Outcome, Result

logger = logging.getLogger("insert_new")


def result_of(ending: Ending, *, takes_keywords: bool = False) -> Result:
    """`takes_keywords` says that the caller gave its options as keywords, and not in SQL."""
    spell = with_keywords if takes_keywords else str
    report = json.loads(ending.report)
    for notice in report.get("notices", ()):
        logger.warning("%s", spell(notice["message"]), extra={"code": notice["code"]})
    if ending.interruption is not None:
        _raise_interruption(ending.interruption, report["effect"])
    if ending.rows is None:
        raise ending.stream_error or error_of(report["error"] | {"message": spell(report["error"]["message"])})

    outcome = None
    if facts := report["outcome"]:
        outcome = Outcome(**facts | {"keys": tuple(facts["keys"]), "warnings": tuple(facts["warnings"])})
        if outcome.created:
            logger.info("Created the Delta table %s", outcome.table, extra={"code": "created"})
        if outcome.duplicates_inserted:
            advice = "duplicates='any'" if takes_keywords else "OPTIONS (duplicates = 'any')"
            count = outcome.duplicates_inserted
            logger.warning(
                "New rows that repeat a key of their batch: %d; to keep one row a key, add %s",
                count,
                advice,
                extra={"code": "repeats"},
            )
    write = report.get("write", {})
    return Result(ending.rows, outcome, write.get("committed", False), write.get("version"))


def _raise_interruption(raised: BaseException, effect: dict[str, Any]) -> NoReturn:
    if not isinstance(raised, KeyboardInterrupt):
        # A scheduler's time-out or SystemExit must arrive as it is.
        logger.warning("%s", effect["message"], extra={"code": "interrupted"})
        raise raised
    interrupted = Interrupted(effect["message"])
    interrupted.committed, interrupted.version = effect["committed"], effect["version"]
    raise interrupted from None
