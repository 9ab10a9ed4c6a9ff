"""Write a model card without losing what its reader has added to it."""

import hashlib
import logging
import re
from pathlib import Path

from stairwise._files import move_aside, write_text

log = logging.getLogger("stairwise")

_STAMP = "<!-- You may edit this card. It is redrawn only while it matches this checksum: {} -->"
_MODEL_FACT = re.compile(r"^- (?:Backbone|Method|Decoder): .*$", re.MULTILINE)
# A card of format 1 has no checksum. This is its outline, with nothing added between the parts.
_FORMAT_1_OUTLINE = re.compile(
    r"""
    \#\ Model\ card:.*\n\n \*\*.*\n\n (-\ .*\n)+\n To\ use\ it.*\n\n
    \#\#\ Scores\n\n .*\n\n (Test\ scores.*\n\n (\|.*\n)+\n)+
    \#\#\ Data\ and\ training\n\n (.+\n\n){4} (\|.*\n)+\n
    \#\#\ Limits\n\n (-\ .*\n)* -\ .*(trained\ on|in\ these\ data|own\ licence)\.\n
    """,
    re.VERBOSE,
)


def write_card(path: Path, text: str) -> None:
    """Write `text` to `path`, or beside it if the card that is there may have been edited."""
    beside = path.with_suffix(".generated.md")
    old = path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else ""
    if not old or _is_untouched(old):
        write_text(path, _stamped(text))
    elif _stamp(text) in old:
        log.info("%s has your edits, and was kept.", path)
    elif _FORMAT_1_OUTLINE.fullmatch(old):
        # It looks unedited, but a changed word would not show, so a copy is kept.
        move_aside(path)
        write_text(path, _stamped(text))
    else:
        write_text(beside, _stamped(text))
        stale = " It describes an earlier model." if _describes_another_model(old, text) else ""
        log.warning(
            "%s may hold your own edits, so it was kept.%s The up-to-date card is %s.",
            path,
            stale,
            beside.name,
        )


def _stamp(text: str) -> str:
    return _STAMP.format(hashlib.sha256(text.encode()).hexdigest()[:16])


def _stamped(text: str) -> str:
    return f"{text}\n{_stamp(text)}\n"


def _is_untouched(card: str) -> bool:
    return card == _stamped(card.removesuffix("\n").rpartition("\n")[0])


def _describes_another_model(old: str, new: str) -> bool:
    return not set(_MODEL_FACT.findall(old)) <= set(_MODEL_FACT.findall(new))
