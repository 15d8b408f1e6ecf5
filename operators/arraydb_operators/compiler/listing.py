"""The text of the LLVM function that is being recorded."""

from contextvars import ContextVar
from itertools import count


class Listing:
    def __init__(self) -> None:
        self.declarations: set[str] = set()
        self.allocations: list[str] = []
        """These go in the function's first block, where LLVM turns variables into registers."""
        self.lines: list[str] = []
        self.written: set[str] = set()
        """The names of the arrays that the kernel stores to."""
        self._numbers = count()

    def name(self, prefix: str) -> str:
        return f"{prefix}{next(self._numbers)}"

    def assign(self, instruction: str) -> str:
        """Add an instruction, and return the name of its result."""
        self.lines.append(f"{(name := self.name('%v'))} = {instruction}")
        return name

    def allocate(self, type: str) -> str:
        self.allocations.append(f"{(name := self.name('%s'))} = alloca {type}, align 64")
        return name

    def call(self, result: str, function: str, *arguments: tuple[str, str]) -> str:
        """Each argument is a type and a value. The function is declared here too."""
        self.declarations.add(f"declare {result} @{function}({', '.join(type for type, _ in arguments)})")
        instruction = f"call {result} @{function}({', '.join(map(' '.join, arguments))})"
        if result != "void":
            return self.assign(instruction)
        self.lines.append(instruction)
        return ""

    def text_constant(self, text: str) -> str:
        """A pointer to a C string."""
        name, encoded = self.name("@text"), text.encode() + b"\0"
        escaped = "".join(f"\\{byte:02x}" for byte in encoded)
        self.declarations.add(f'{name} = private constant [{len(encoded)} x i8] c"{escaped}"')
        return name

    def begin_block(self, label: str) -> None:
        self.lines.append(f"{label}:")

    def jump(self, label: str) -> None:
        self.lines.append(f"br label %{label}")

    def branch(self, condition: str, if_true: str, if_false: str) -> None:
        self.lines.append(f"br i1 {condition}, label %{if_true}, label %{if_false}")


recording: ContextVar[Listing] = ContextVar("recording")
listing = recording.get
