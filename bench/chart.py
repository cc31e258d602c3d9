"""Draws decoding speed beside the peer's, as shares of what the memory's bandwidth allows."""

from html import escape

from results import Result, speed

WIDTH, LEFT, LIMIT = 760, 230, 690  # pixels: the picture, the start of the bars, the end of a full one
BAR, ROW = 12, 36
OURS, PEER, INK = "#c2410c", "#9ca3af", "#1f2937"


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(words)}</text>'


def bar(y: int, share: float, colour: str, label: str) -> list[str]:
    length = share * (LIMIT - LEFT)
    return [
        f'<rect x="{LEFT}" y="{y}" width="{length:.0f}" height="{BAR}" fill="{colour}"/>',
        text(LEFT + length + 5, y + BAR - 2, label, 'font-size="11"'),
    ]


def chart(results: list[Result]) -> str:
    shapes = [text(16, 26, "Decoding, in tokens a second", 'font-size="16" font-weight="bold"')]
    for x, colour, name in ((LEFT + 90, OURS, "Scoria"), (LEFT + 170, PEER, "llama.cpp")):
        shapes += [
            f'<rect x="{x}" y="15" width="{BAR}" height="{BAR}" fill="{colour}"/>',
            text(x + 17, 26, name),
        ]
    y, place = 36, ""
    for result in sorted(results, key=lambda row: [other.place for other in results].index(row.place)):
        if not result.share or not result.peer_decode:
            continue
        if result.place != place:
            place = result.place
            shapes.append(text(16, y + 20, place, 'font-weight="bold"'))
            y += 30
        limit = result.decode / result.share
        shapes.append(text(LEFT - 8, y + BAR + 5, result.case, 'text-anchor="end"'))
        shapes += bar(y, result.share, OURS, speed(result.decode))
        shapes += bar(y + BAR + 1, result.peer_decode / limit, PEER, speed(result.peer_decode))
        shapes.append(text(LIMIT + 6, y + BAR + 5, speed(float(f"{limit:.2g}")), 'font-size="11"'))
        y += ROW
    shapes.append(f'<path d="M{LIMIT} 36V{y}" stroke="{INK}" stroke-dasharray="4 3"/>')
    shapes.append(text(LIMIT, 26, "bandwidth limit", 'text-anchor="middle"'))
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y + 10}" '
            f'font-family="sans-serif" font-size="12" fill="{INK}">',
            '<rect width="100%" height="100%" fill="white"/>',
            *shapes,
            "</svg>\n",
        ]
    )
