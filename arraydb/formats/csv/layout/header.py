"""Finding a table's header, which may be missing or may lack its corner cell."""

from collections.abc import Sequence

from arraydb_storage import DataError

from ...options import ReadOptions
from ..spellings.appearance import appearance, is_value
from .first_row import Verdict, judge_first_row
from .records import Record
from .titles import check_titles, ends_in_a_heading
from .value_rows import describe_body, first_rows


def find_header(
    sample: Sequence[Record], start: int, width: int, options: ReadOptions, delimiter: str, *, matrix: bool
) -> tuple[int, Record | None]:
    """Return the number of titles and the header, given that `sample[start]` is the first record that is no title."""
    if options.header is False:
        check_titles(sample[:start], delimiter, set_apart=width > 1 and ends_in_a_heading(sample[:start]))
        return start, None
    # A header without its corner cell is shorter than the rows, so it was counted as the last title.
    short = max(0, start - 1)
    if short + 1 < len(sample) and _lacks_corner(sample[short], sample[short + 1 :], width, delimiter, matrix):
        check_titles(sample[:short], delimiter, set_apart=True)
        return short, sample[short]._replace(fields=["", *sample[short].fields[: width - 1]])
    first = sample[start]
    verdict = "header" if options.header else _verdict(first, sample[start + 1 :], width)
    if start and verdict != "header" and 1 < (above := sample[start - 1]).extent == width - 1:
        raise DataError(
            f"line {above.first} has {above.extent} fields and the rows below it have {width}; "
            f"give skip {above.last} if it is a title, or add the field that it lacks"
        )
    only_numbers = all(map(is_value, first.fields[: first.extent]))
    if (verdict == "unclear" and (only_numbers or not matrix)) or (verdict == "values" and matrix):
        cause = "holds only numbers" if only_numbers else "looks like the rows below it"
        raise DataError(f"line {first.first} {cause}; give header false if they are values, or header true if not")
    set_apart = ends_in_a_heading(sample[:start]) if is_value(first.fields[0]) else verdict != "values"
    check_titles(sample[:start], delimiter, set_apart=set_apart)
    return start, None if verdict == "values" else first


def _verdict(first: Record, below: Sequence[Record], width: int) -> Verdict:
    width = max(first.extent, min(width, len(first.fields)))
    if not any(map(is_value, first.fields)):
        return "header"
    rows = first_rows(below, width)
    return judge_first_row(first, rows, describe_body(rows, width))


def _lacks_corner(header: Record, below: Sequence[Record], width: int, delimiter: str, matrix: bool) -> bool:
    """Whether `header` names every column but the first, which holds the rows' names. R writes tables so."""
    names, row = header.fields[: header.extent], below[0]
    if len(names) != width - 1 or len(header.fields) >= len(row.fields) or not all(names) or names[0].startswith("#"):
        return False
    if header.quoted and row.quoted and not any(map(is_value, row.fields)):
        return all(each.quoted for each in below) and row.fields[0] == "1"  # R numbers the rows that have no names.
    if header.quoted and row.quoted and is_value(row.fields[0]):
        return True
    if _verdict(row, below[1:], width) == "header" and len(below) > 1 and not _is_like_next(row, below[1]):
        return False
    if header.quoted and row.quoted:
        return True
    if width < 3 or len(set(map(appearance, names))) > 1 or not any(map(is_value, row.fields[1:])):
        return False
    # Among commas, rows with one field more than the header may hold numbers with a decimal comma.
    return matrix or (delimiter == "\t" and appearance(row.fields[0]) == "text")


def _is_like_next(row: Record, following: Record) -> bool:
    """Whether two rows have values in the same columns, and the first has a fraction, which few headers do."""
    looks = [(appearance(a), appearance(b)) for a, b in zip(row.fields, following.fields, strict=False)]
    has_fraction = any(is_value(field) and not field.isdigit() for field in row.fields[1:])
    return has_fraction and all(a == b or "missing" in (a, b) for a, b in looks)
