"""Runs the guide from top to bottom. A `text` block after a `python` block is all that it prints."""

import re
from pathlib import Path

GUIDE = Path(__file__).parents[3] / "docs/guides/python.md"


def test_the_guide_runs_as_written(capsys):
    blocks = re.findall(r"```python\n(.*?)```\n(?:\n```text\n(.*?)```)?", GUIDE.read_text(), re.DOTALL)
    assert len(blocks) > 3
    names = {"__name__": __name__}
    for program, printed in blocks:
        exec(program, names)  # noqa: S102
        assert capsys.readouterr().out == printed, program
