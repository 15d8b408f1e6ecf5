"""The line editor: keys, colours, history and completion."""

import os
import stat
from collections.abc import Callable, Iterable
from itertools import pairwise
from pathlib import Path

import click
from prompt_toolkit import PromptSession
from prompt_toolkit.completion import Completer
from prompt_toolkit.document import Document
from prompt_toolkit.filters import is_searching
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.formatted_text.utils import split_lines
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.lexers import Lexer
from prompt_toolkit.styles import Style

from arraydb_storage.urls import redacted

from ...language.tolerant_scanner import KEYWORDS, Lexeme, is_finished, lexemes
from ...runtime.printable import printable

PROMPT, CONTINUATION = "arraydb> ", "     ... "
_BARE_COMMANDS = "help", "quit", "exit"
_STYLES = {
    "prompt": "bold",
    "keyword": "ansigreen",
    "command": "ansigreen",
    "call": "ansicyan",
    "string": "ansiyellow",
    "number": "ansimagenta",
    "comment": "ansibrightblack",
}


def editor(completer: Completer) -> PromptSession[str]:
    keys = KeyBindings()
    keys.add("enter", filter=~is_searching)(_enter)
    return PromptSession(
        PROMPT,
        multiline=True,
        prompt_continuation=lambda width, line, wrapped: " " * width if wrapped else CONTINUATION,
        key_bindings=keys,
        lexer=_Highlighter(),
        style=Style.from_dict(_STYLES),
        include_default_pygments_style=False,
        completer=completer,
        complete_while_typing=False,
        history=_history(),
        enable_suspend=True,
    )


def _enter(event: KeyPressEvent) -> None:
    buffer = event.current_buffer
    if buffer.complete_state and buffer.complete_state.current_completion:
        buffer.complete_state = None
    elif (word := buffer.text.strip().removesuffix(";").lower()) in _BARE_COMMANDS:
        buffer.text = f".{word}"
        buffer.validate_and_handle()
    elif is_finished(buffer.text):
        buffer.validate_and_handle()
    else:
        buffer.newline()


def _history() -> History:
    """Open the history file. Only its owner may read it, since statements may hold data."""
    path = Path(os.environ.get("ARRAYDB_HISTORY") or os.path.expanduser("~/.arraydb_history"))
    try:
        path.touch(0o600)
        if stat.S_ISREG(path.stat().st_mode):  # /dev/null keeps no history, and is not ours to change.
            path.chmod(0o600)
    except OSError as error:
        click.echo(printable(f"The history is not kept: {path}: {error.strerror}"), err=True)
        return InMemoryHistory()
    return _HistoryWithoutSecrets(path)


class _HistoryWithoutSecrets(FileHistory):
    def store_string(self, string: str) -> None:
        super().store_string(redacted(string))


class _Highlighter(Lexer):
    def lex_document(self, document: Document) -> Callable[[int], StyleAndTextTuples]:
        return list(split_lines(_fragments(document.text))).__getitem__


def _fragments(text: str) -> Iterable[tuple[str, str]]:
    at = 0
    for each, following in pairwise([*lexemes(text), Lexeme("end", len(text), "")]):
        called = each.kind == "word" and following.text == "(" and following.start == each.stop
        yield "", text[at : each.start]
        yield f"class:{'call' if called else 'keyword' if each.key in KEYWORDS else each.kind}", each.text
        at = each.stop
    yield "", text[at:]
