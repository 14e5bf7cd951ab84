#!/usr/bin/env python3
"""Draw the README's chart from the lines that compare.py --json prints.

compare.py --json ... | chart.py > docs/speed.svg
"""

import json
import sys

PANELS = {
    "ordered": "100,000 rows, ordered keys",
    "composite": "100,000 rows, three keys, partitioned",
    "bulk": "4 million rows, ordered keys",
    "uuid": "100,000 rows, random keys, no index",
}
TOOLS = {
    "insert-new": "insert-new",
    "polars": "Polars *",
    "duckdb": "DuckDB *",
    "lance": "Lance",
    "merge": "delta-rs MERGE",
    "spark": "Spark MERGE",
}
PANEL_WIDTH, PANEL_HEIGHT, ROW_HEIGHT = 400, 160, 20
LABEL_WIDTH, BAR_WIDTH = 115, 200
OURS, THEIRS, INK = "#0969da", "#afb8c1", "#1f2328"


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{words}</text>'


def panel(x: int, y: int, title: str, seconds: dict[str, float]) -> list[str]:
    """Spark is so much slower that its bar is cut off, or it would flatten the others."""
    longest = 1.1 * max(time for tool, time in seconds.items() if tool != "spark")
    shapes = [text(x, y, title, 'font-weight="bold"')]
    for row, (tool, time) in enumerate(seconds.items(), start=1):
        left, line, width = x + LABEL_WIDTH, y + row * ROW_HEIGHT, BAR_WIDTH * min(time / longest, 1)
        colour = OURS if tool == "insert-new" else THEIRS
        shapes.append(text(left - 8, line, TOOLS[tool], 'text-anchor="end"'))
        shapes.append(f'<rect x="{left}" y="{line - 11}" width="{width:.1f}" height="14" fill="{colour}"/>')
        if time > longest:
            shapes.append(f'<path d="M{left + width - 20:.0f} {line + 4}l6 -16" stroke="white" stroke-width="4"/>')
        shapes.append(text(left + width + 6, line, f"{time:.3f} s" if time < 1 else f"{time:.1f} s"))
    return shapes


def main() -> None:
    results = {result["workload"]: result for result in map(json.loads, sys.stdin)}
    if missing := PANELS.keys() - results.keys():
        sys.exit(f"the input lacks {', '.join(sorted(missing))}; run compare.py on those workloads too")
    width, height = 2 * PANEL_WIDTH, 2 * PANEL_HEIGHT + 70
    shapes = [
        f'<rect width="{width}" height="{height}" fill="white"/>',
        text(16, 26, "A batch that is half new, loaded into 20 million rows on two cores", 'font-size="15"'),
        text(16, height - 14, "* An anti-join and an append, which store a key twice when two jobs overlap."),
    ]
    for place, (workload, title) in enumerate(PANELS.items()):
        seconds = {tool: results[workload][tool]["seconds"] for tool in TOOLS if tool in results[workload]}
        shapes += panel(16 + place % 2 * PANEL_WIDTH, 60 + place // 2 * PANEL_HEIGHT, title, seconds)
    style = f'font-family="sans-serif" font-size="12" fill="{INK}"'
    print(f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" {style}>')
    print(*shapes, "</svg>", sep="\n")


if __name__ == "__main__":
    main()
