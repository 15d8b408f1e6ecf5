"""The read-eval-print loop of the shell. Neither an error nor Ctrl-C ends it."""

import traceback
from collections.abc import Iterable
from contextlib import suppress
from importlib import import_module
from threading import Thread
from typing import TYPE_CHECKING

import click
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from arraydb_storage import Error

from ...runtime.printable import printable
from ..interpreter import Interpreter
from .editor import editor

if TYPE_CHECKING:
    from .database_names import DatabaseNames

_SLOW_IMPORTS = "...execution.statements", "...language.parser", ".completion", "..output.screen", "..error_excerpt"


class Repl(Completer):
    def __init__(self, interpreter: Interpreter) -> None:
        self.interrupted = False
        """Whether any statement was interrupted."""
        self._interpreter = interpreter
        self._names: DatabaseNames | None = None
        self._editor = editor(self)
        # What SQL needs is imported while the first statement is typed.
        self._imports = Thread(target=lambda: [import_module(name, __package__) for name in _SLOW_IMPORTS])
        self._editor.app.after_render += lambda _: self._begin_imports()

    def run(self) -> None:
        while True:
            with suppress(KeyboardInterrupt):  # At the prompt, Ctrl-C discards the typed text.
                try:
                    text = self._editor.prompt()
                except EOFError:
                    return
                self._execute(text)

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterable[Completion]:
        self._finish_imports()
        from .completion import completions  # Deferred for start-up time.
        from .database_names import DatabaseNames

        self._names = self._names or DatabaseNames(self._interpreter.db)
        with suppress(Error):  # A lost server or a dropped array is for the statement to report.
            yield from completions(document.text, document.cursor_position, self._names)

    def _execute(self, text: str) -> None:
        self._names = None
        try:
            self._finish_imports()
            self._interpreter.run(text)
        except Error as error:
            self._interpreter.report(error)
        except KeyboardInterrupt:
            self.interrupted = True
            click.echo("\rInterrupted.", err=True)
        except Exception:  # A fault of ours should not cost the user a temporary database.
            click.echo("\n".join(map(printable, traceback.format_exc().splitlines())), err=True)

    def _begin_imports(self) -> None:
        if self._imports.ident is None:
            self._imports.start()

    def _finish_imports(self) -> None:
        """Wait for the background imports. Importing on two threads at once can expose half-initialised modules."""
        self._begin_imports()
        self._imports.join()
