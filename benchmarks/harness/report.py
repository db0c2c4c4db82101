"""Results as rows of a Markdown table."""

from collections.abc import Iterator, Sequence

from benchmarks.harness.runner import Result

HEADER = """\
| case | contender | time | first run | runs | peak memory | error | speed-up | notes |
|---|---|--:|--:|--:|--:|--:|--:|---|"""


def rows(case_name: str, results: Sequence[Result]) -> Iterator[str]:
    """A row for each result. The speed-up is over the fastest peer whose answer is right."""
    ranked = {r.contender: r.seconds for r in results if r.status == "ok" and r.seconds}
    best_peer = min((s for who, s in ranked.items() if who.role == "peer"), default=None)
    by_name = {who.name: seconds for who, seconds in ranked.items()}
    for index, result in enumerate(results):
        who = result.contender
        seconds = ranked.get(who)
        notes = [] if result.status == "ok" else [f"**{result.status}**"]
        if result.note:
            notes.append(result.note[:120].replace("|", r"\|"))
        if seconds and who.versus in by_name:
            notes.append(f"{seconds / by_name[who.versus]:.3g}x the time of {who.versus}")
        cells = [
            "" if index else case_name,
            who.name,
            _duration(result.seconds) if result.seconds else "",
            _duration(result.first_seconds) if result.first_seconds else "",
            str(result.runs or ""),
            f"{result.peak_bytes / 1e6:,.0f} MB" if result.peak_bytes else "",
            "" if result.error is None else f"{result.error:.0e}",
            _speed_up(best_peer / seconds) if best_peer and seconds else "",
            "; ".join(notes),
        ]
        yield f"| {' | '.join(cells)} |"


def _duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.1 else f"{seconds * 1000:.3g} ms"


def _speed_up(ratio: float) -> str:
    # Rounded down, so that 1.996 never reads as a target of 2 met.
    return f"{int(ratio * 100) / 100:.2f}x"
