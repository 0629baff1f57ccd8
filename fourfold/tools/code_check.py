"""A check for `Verifier` that runs tests against the code in an answer."""

from __future__ import annotations

import ast
import builtins
import re
import textwrap
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from fourfold.errors import ConfigurationError
from fourfold.tools.sandbox import (
    MAX_CODE_CHARS,
    MODULES,
    PYTHON_SUBSET,
    CodeError,
    LimitError,
    Sandbox,
    Session,
    parse,
)

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_FENCED = re.compile(
    r"^[ \t]*(?P<fence>`{3,}+|~{3,}+)[ \t]*+(?P<language>\w*+)[^\n]*+\n"
    r"(?P<code>.*?)(?:^[ \t]*+(?P=fence)[`~]*+[ \t]*+$|\Z)",
    re.MULTILINE | re.DOTALL,
)
_DEFINITION = re.compile(r"^(def|async def|class|import|from) |^\w+ *(:.*)?= ", re.MULTILINE)
_MAIN_GUARD = re.compile(r"""^if __name__ *== *["']__main__["'] *:""", re.MULTILINE)
_UNSUPPORTED = re.compile(r"ModuleNotFoundError|ImportError|NotImplementedError|Monty")
_SHOWN_FAILURES = 5


def passes_tests(
    tests: str, *, entry_point: str | None = None, seconds: float = 10, memory_mb: int = 256
) -> Callable[[str], tuple[bool, str]]:
    """A check that runs the code in an answer, and then `tests`, in the sandbox.

    `tests` is Python source: top-level asserts, `test_*` functions, `Test*` classes, or a
    `check(candidate)` that is called with the answer's function named `entry_point`.
    """
    sandbox = Sandbox(seconds, memory_mb, output_chars=2000)
    suite = _Suite(tests, entry_point)

    def check(answer: str) -> tuple[bool, str]:
        if not isinstance(answer, str):
            raise TypeError(f"passes_tests checks text, not {type(answer).__name__}")
        if len(answer) > MAX_CODE_CHARS:
            return False, f"The answer is over the limit of {MAX_CODE_CHARS:,} characters."
        if not (code := _code_in(answer)).strip():
            return False, "The answer has no Python code. Put it in a ```python block."
        failures: list[str] = []
        with sandbox.session() as session:
            try:
                for failure in suite.failures(session, code, time.monotonic() + seconds):
                    failures.append(failure)
                    if len(failures) == _SHOWN_FAILURES:
                        break
            except CodeError as error:
                failures.append(str(error))
        if not failures:
            return True, "All tests passed."
        hint = [PYTHON_SUBSET] if any(map(_UNSUPPORTED.search, failures)) else []
        printed = [f"Printed:\n{session.printed}"] if session.printed else []
        return False, "\n\n".join([*failures, *printed, *hint])

    return check


def _code_in(answer: str) -> str:
    answer = answer.replace("\r\n", "\n")
    blocks = [(m["language"].lower(), textwrap.dedent(m["code"])) for m in _FENCED.finditer(answer)]
    # Bare code may have a fence in a docstring, but "~~~py" happens to be Python too.
    if not blocks or (parse(answer) and not _FENCED.match(answer.lstrip())):
        return textwrap.dedent(answer)
    python = [code for language, code in blocks if language in ("python", "python3", "py")]
    python = python or [code for language, code in blocks if not language]
    # A block that defines nothing shows usage or output.
    return "\n".join([code for code in python if _DEFINITION.search(code)] or python)


class _Suite:
    """Tests, and the calls that run them. Tests that could never fail are refused."""

    def __init__(self, source: str, entry_point: str | None) -> None:
        if not isinstance(source, str):
            raise ConfigurationError("tests is Python source, such as path.read_text()")
        if len(source) > MAX_CODE_CHARS:
            raise ConfigurationError(f"tests is over the limit of {MAX_CODE_CHARS:,} characters")
        if entry_point is not None and not entry_point.isidentifier():
            raise ConfigurationError(f"entry_point is a function's name, not {entry_point!r}")
        self.source, self.entry_point = textwrap.dedent(source), entry_point
        try:
            tree = ast.parse(self.source, "tests")
        except (SyntaxError, ValueError) as error:
            raise ConfigurationError(f"tests is not valid Python: {error}") from error
        used, own = set(), set()
        for part in ast.walk(tree):
            _require_sound(part)
            match part:
                case ast.Name(name, ast.Load()):
                    used.add(name)
                case ast.Name(name) | ast.FunctionDef(name) | ast.alias(name):
                    own.add(name)
        self.calls: list[str] = []
        self.called: set[ast.AST] = set()
        for node in tree.body:
            if isinstance(node, ast.ClassDef) and node.name.startswith("Test"):
                for method in node.body:
                    if isinstance(method, _Function) and method.name.startswith("test"):
                        self._call(method, f"{node.name}().{method.name}()", given=1)
            elif isinstance(node, _Function) and node.name == "check" and entry_point:
                if len(node.args.args) == 1:
                    self._call(node, f"check({entry_point})", given=1)
            elif isinstance(node, _Function) and node.name.startswith("test"):
                is_helper = node.args.args and node.name in used
                if not is_helper and node.name != entry_point:
                    self._call(node, f"{node.name}()", given=0)
        self._require_live_assertions(tree, used)
        self.builtins = sorted(used & vars(builtins).keys() - {*own, entry_point, "__name__"})
        self.defined = [n.name for n in tree.body if isinstance(n, _Function | ast.ClassDef)]

    def _call(self, function: _Function, call: str, *, given: int) -> None:
        if len(function.args.args) - len(function.args.defaults) > given:
            raise ConfigurationError(f"{function.name} takes arguments, and there are no fixtures")
        call = f"await {call}" if isinstance(function, ast.AsyncFunctionDef) else call
        if call in self.calls:
            raise ConfigurationError(f"{function.name} is defined twice, so one would never run")
        self.calls.append(call)
        self.called.add(function)

    def _require_live_assertions(self, tree: ast.Module, used: set[str]) -> None:
        if not _asserts(tree):
            raise ConfigurationError("tests has no assert or raise, so any answer would pass")
        used = used | {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
        for node in ast.walk(tree):
            if not isinstance(node, _Function) or node in self.called or node.name in used:
                continue
            if node.name.lower().startswith("setup"):
                raise ConfigurationError(f"nothing calls {node.name}, since there are no fixtures")
            if _asserts(node) and not node.name.startswith("__"):
                raise ConfigurationError(
                    f"nothing calls {node.name} in tests: call it, name it test_..., or, for "
                    "check(candidate), pass entry_point= with the name of the function to test"
                )

    def failures(self, session: Session, code: str, deadline: float) -> Iterator[str]:
        """Each failed test. Raises `CodeError` for a failure after which nothing more can run."""
        # Each piece is fed apart, so the answer's text cannot enclose or end the tests.
        original = _identities(session, self.builtins)
        session.run(_MAIN_GUARD.sub("if False:", code), "answer")  # As if it were imported.
        if self.entry_point and not _identities(session, [self.entry_point]):
            raise CodeError(f"The answer does not define {self.entry_point}.")
        _require_unchanged(session, original)
        session.run(self.source, "tests")
        original = _identities(session, self.defined) | original
        for call in self.calls:
            if time.monotonic() > deadline:
                raise LimitError(f"The tests ran out of time before {call}.")
            try:
                session.run(call)
            except LimitError as error:
                raise LimitError(f"{call} failed:\n{error}") from None
            except CodeError as error:
                yield f"{call} failed:\n{error}"
        _require_unchanged(session, original)


def _asserts(tree: ast.AST) -> bool:
    return any(isinstance(node, ast.Assert | ast.Raise) for node in ast.walk(tree))


def _require_sound(node: ast.AST) -> None:
    """Refuse what would pass or fail whatever the answer is."""
    if isinstance(node, ast.Assert) and isinstance(node.test, ast.Tuple):
        raise ConfigurationError(f"tests, line {node.lineno} asserts a tuple, which is always true")
    if isinstance(node, ast.Delete | ast.Yield | ast.YieldFrom):
        raise ConfigurationError(f"tests, line {node.lineno} has del or yield, which cannot run")
    names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
    for name in [node.module or "."] if isinstance(node, ast.ImportFrom) else names:
        if name.partition(".")[0] not in ("__future__", *MODULES.split(", ")):
            raise ConfigurationError(
                f"tests imports {name}, which the sandbox does not have. Use plain asserts; "
                "the answer's names need no import."
            )


def _identities(session: Session, names: list[str]) -> dict[str, object]:
    """The repr of each name's value, leaving out the unbound."""
    found = {}
    for name in names:
        with suppress(CodeError):
            found[name] = session.evaluate(f"f'{{{name}!r:.200}}'")  # `id` could be redefined.
    return found


def _require_unchanged(session: Session, original: dict[str, object]) -> None:
    now = _identities(session, list(original))
    if changed := [name for name in original if now.get(name) != original[name]]:
        raise CodeError(f"The answer redefines {', '.join(changed)}, which the tests rely on.")
