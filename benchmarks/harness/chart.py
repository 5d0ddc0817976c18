"""A bar chart as SVG. It paints its own background, so it reads on a page of either colour scheme."""

from html import escape

WIDTH, MARGIN, LABELS, VALUES, ROW, HEADING = 760, 20, 150, 64, 22, 40
KINDS = {"towline": "towline", "bare": "bare", "alone": "bare"}
NAMES = {"bare": "bare driver", "alone": "no queue"}
STYLE = """
svg { font: 13px system-ui, sans-serif }
.paper { fill: #fff } text { fill: #1f2328 } .title { font-weight: 600 }
.towline { fill: #0969da } .peer { fill: #8c959f } .bare { fill: none; stroke: #6e7781; stroke-dasharray: 3 2 }
@media (prefers-color-scheme: dark) {
  .paper { fill: #0d1117 } text { fill: #e6edf3 }
  .towline { fill: #4493f8 } .peer { fill: #6e7681 } .bare { stroke: #9198a1 }
}
"""


def bars(panels):
    """Draw [(title, [(label, value, value as text)])]. Each panel has its own scale, from zero."""
    shapes, y, left = [], 0, MARGIN + LABELS
    for title, rows in panels:
        y += HEADING
        shapes.append(f'<text class="title" x="{MARGIN}" y="{y - 10}">{escape(title)}</text>')
        scale = (WIDTH - left - VALUES - MARGIN) / max(value for _, value, _ in rows)
        for label, value, text in rows:
            contestant, length = label.partition("+")[0], max(value * scale, 1)
            kind = KINDS.get(contestant, "peer")
            name = NAMES.get(label) or label.replace("+", ", ").replace("_", "-")
            shapes += [
                f'<text x="{left - 8}" y="{y + 13}" text-anchor="end">{escape(name)}</text>',
                f'<rect class="{kind}" x="{left}" y="{y}" width="{length:.1f}" height="{ROW - 5}" rx="2"/>',
                f'<text x="{left + length + 6:.1f}" y="{y + 13}">{escape(text)}</text>',
            ]
            y += ROW
    height = y + MARGIN
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" role="img">',
            "<title>Jobs drained per second by one worker process</title>",
            f"<style>{STYLE}</style>",
            f'<rect class="paper" width="{WIDTH}" height="{height}" rx="6"/>',
            *shapes,
            "</svg>\n",
        ]
    )
