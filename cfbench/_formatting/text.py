"""Escaping of user-supplied labels and ids for each output format, and phrases for messages."""

import hashlib
import re
from collections.abc import Sequence
from urllib.parse import quote

# A spreadsheet evaluates a cell that starts like a formula.
FORMULA_PREFIX_PATTERN = r"^'*[=+\-@\t\r]"
# Ids of this form are never escaped as formulas, since Yelp's can start with "-".
PLAIN_ID_PATTERN = r"^[\pL\pN_-]*$"

_MAX_FILE_STEM_BYTES = 200
_T1_EXTENDED_LETTERS = "ĄąĆćČčĘęĚěĞğŁłŃńŐőŒœŘřŚśŞşŠšŰűŹźŻżŽž"  # In T1 fonts, beyond Latin-1.
_LATEX_ESCAPES = {char: f"\\{char}" for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\textquotedbl{}",
    "'": r"\textquotesingle{}",
    "`": r"\textasciigrave{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "-": "-{}",
    "±": r"$\pm$",
    "²": r"$^2$",
    "×": r"$\times$",
    "−": "$-$",
    "–": "--",
    "†": r"$\dagger$",
    "‡": r"$\ddagger$",
    "§": r"\S{}",
    "¶": r"\P{}",
    "≈": r"$\approx$",
    "…": r"\dots{}",
    "≤": r"$\le$",
    "λ": r"$\lambda$",
    "Δ": r"$\Delta$",
}


def escape_unprintable(text: str) -> str:
    """Replace unprintable characters by backslash escapes, so they cannot control a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def get_natural_sort_key(text: str) -> list[str | int]:
    """Return a case-insensitive sort key that compares numbers by value: svd-k5 < svd-k100."""
    tokens = re.split(r"([0-9]+)", text.casefold())
    return [int(token) if index % 2 else token for index, token in enumerate(tokens)]


def join_names(names: Sequence[str], max_names: int | None = None) -> str:
    """Join one or more `names` as "a, b and c", or as "a, b and 5 others" if over `max_names`."""
    if max_names and len(names) > max_names:
        names = [*names[: max_names - 1], f"{len(names) - max_names + 1} others"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def format_count(count: int, noun: str) -> str:
    """Return `count` and `noun`, with a plural "s" unless `count` is 1."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def escape_formula(text: str) -> str:
    """Prefix an apostrophe if a spreadsheet would evaluate `text`, unless it is a plain id."""
    is_formula = re.match(FORMULA_PREFIX_PATTERN, text) and not re.fullmatch(r"[\w-]*", text)
    return f"'{text}" if is_formula else text


def escape_file_name(text: str) -> str:
    """Percent-encode `text` as a file stem. A long one is truncated, and ends in a hash."""
    name = re.sub(r"^\.|\.(?=\.)|(?<=\.)\.", "%2E", quote(text, safe=""))
    if len(name) <= _MAX_FILE_STEM_BYTES:
        return name
    return f"{name[: _MAX_FILE_STEM_BYTES - 17]}~{hashlib.sha256(text.encode()).hexdigest()[:16]}"


def escape_directory_name(dataset_name: str) -> str:
    """Return `dataset_name`, escaped only if a file system would reject it or read it as a path."""
    is_portable = dataset_name.isprintable() and not re.search(r'^\.|[<>:"/\\|?*]', dataset_name)
    is_short = len(dataset_name.encode(errors="replace")) <= _MAX_FILE_STEM_BYTES
    return dataset_name if is_portable and is_short else escape_file_name(dataset_name)


def escape_markdown(text: str) -> str:
    """Escape Markdown syntax, except underscores inside a word, which are literal in CommonMark."""
    pattern = r"([\\`*\[\]<>|&$~#]|(?<![^\W_])_|_(?![^\W_]))"
    return re.sub(pattern, r"\\\1", escape_unprintable(text))


def escape_latex(text: str) -> str:
    """Escape LaTeX syntax. A character outside T1 fonts stops pdfLaTeX, so it becomes (U+XXXX)."""

    def escape_character(char: str) -> str:
        is_in_t1_fonts = char.isascii() or "À" <= char <= "ÿ" or char in _T1_EXTENDED_LETTERS
        return _LATEX_ESCAPES.get(char) or (char if is_in_t1_fonts else f"(U+{ord(char):04X})")

    latex = "".join(map(escape_character, escape_unprintable(text)))
    # Only consecutive hyphens form a ligature, and an apostrophe needs no escape.
    latex = re.sub(r"-\{\}(?!-)", "-", latex)
    return re.sub(r"(?<=[a-z])\\textquotesingle\{\}(?=[a-z ])", "'", latex)
