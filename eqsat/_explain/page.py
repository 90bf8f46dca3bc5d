"""Writes a report as one HTML file, which needs nothing else."""

from pathlib import Path

from eqsat._core.support.errors import EqsatError
from eqsat._core.support.progress import Progress
from eqsat._core.support.storage import write_text
from eqsat._explain.report import Report, report
from eqsat._explain.subject import Subject
from eqsat._explain.templates import rendered


def write_page(path: Path, subject: Subject, measure: bool, progress: Progress) -> None:
    source = subject.made_from
    if isinstance(source, Path) and source.exists() and path.exists() and path.samefile(source):
        raise EqsatError(f"writing {path} would overwrite an input; choose another name")
    write_text(path, page(report(subject, measure, progress)))


def page(shown: Report) -> str:
    cards = [card for part in shown.parts for card in part.cards]
    return rendered(
        "page.html",
        **shown._asdict(),
        cards=cards,
        card_at={place: card for card in cards for place in card.places},
        # Neighbours get hues that lie far apart.
        hues={card.name: (210 + 67 * number) % 360 for number, card in enumerate(cards)},
    )
