"""Whether an exception proves that a call changed nothing.

No list of other libraries' exceptions can be complete. So this lists the proofs, and whatever it
does not recognise leaves the outcome in doubt.
"""

from __future__ import annotations

import re
import sysconfig
import traceback
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import chain
from sys import modules, stdlib_module_names

from fourfold.tools.tool import OutcomeUnknownError, ToolError

_NEVER_SENT = {
    *("ConnectionRefusedError", "gaierror", "SSLCertVerificationError"),
    *("ConnectError", "ConnectTimeout", "PoolTimeout", "UnsupportedProtocol"),  # httpx, requests
    *("ConnectTimeoutError", "NewConnectionError", "EndpointConnectionError"),  # urllib3, botocore
    *("ClientConnectorError", "ConnectionTimeoutError"),  # aiohttp
    *("InvalidURL", "InvalidSchema", "MissingSchema"),
}
_TURNED_DOWN = {
    *("FileNotFoundError", "FileExistsError", "PermissionError"),
    *("IsADirectoryError", "NotADirectoryError"),
    *("IntegrityError", "DataError", "ProgrammingError"),  # Any DB-API driver
    *("SMTPRecipientsRefused", "SMTPSenderRefused", "SMTPAuthenticationError"),
}
_PROOFS = _NEVER_SENT | _TURNED_DOWN
# The connection, the server itself, or the fate of a commit.
_SQL_IN_DOUBT = ("08", "57", "58", "XX", "40003")
_SQLITE_IO_ERROR = 10
_ABOUT_IO = re.compile(
    "Timeout|TimedOut|Connect|Disconnect|Network|Transport|Gateway|Cancel|Unknown"
)
_REDIRECTING = ("resolve_redirects", "http_error_302")  # requests, urllib
_TRY_COUNTERS = {
    "anthropic": ("retries_taken", 0),
    "openai": ("retries_taken", 0),
    "botocore": ("attempts", 1),
    "opensearchpy": ("attempt", 0),
}
"""Clients that retry and keep only a count: its variable, and that on the first try."""
_LONGEST_CHAIN = 32


def leaves(error: BaseException) -> list[BaseException]:
    """A task group's own message says nothing of what went wrong."""
    if isinstance(error, BaseExceptionGroup):
        return [leaf for inner in error.exceptions for leaf in leaves(inner)]
    return [error]


def proves_failure(error: BaseException, fn: object) -> bool:
    """`fn` is the tool's function, whose package is its own code wherever it is installed."""
    module = getattr(getattr(fn, "func", fn), "__module__", None) or ""
    home = module.partition(".")[0]
    try:
        return _proves(error, "" if home in stdlib_module_names else home)
    except Exception:  # Any attribute of a foreign exception may be a property that raises.
        return False


def _proves(error: BaseException, home: str) -> bool:
    if isinstance(error, ToolError):  # The tool has said which it is.
        return not isinstance(error, OutcomeUnknownError)
    if isinstance(error, BaseExceptionGroup):
        return all(_proves(inner, home) for inner in error.exceptions)
    return all(_changed_nothing(links, home) for links in _incidents(error, home))


def _changed_nothing(links: list[BaseException], home: str) -> bool:
    if any(_is_proof(link, home) for link in links):
        return not any(_follows_a_write(link, home) for link in links)
    return all(_is_own(link, home) for link in links)


def _follows_a_write(error: BaseException, home: str) -> bool:
    """An HTTP client came to this error by a redirect or a retry, after a request that may have
    been applied. Where no answer came, only the client's frames still tell."""
    response = getattr(error, "response", None)
    if isinstance(response, Mapping) and response.get("ResponseMetadata", {}).get("RetryAttempts"):
        return True  # botocore
    retries = getattr(getattr(response, "raw", None), "retries", None)  # urllib3
    histories = [getattr(source, "history", None) for source in (error, response, retries)]
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_code.co_name in _REDIRECTING:
            return True
        if not _is_own_module(module := frame.f_globals.get("__name__", ""), home):
            names = frame.f_locals
            counter, first = _TRY_COUNTERS.get(module.partition(".")[0], ("", 0))
            if isinstance(count := names.get(counter), int) and count > first:
                return True
            histories += [names.get("history"), getattr(names.get("retries"), "history", None)]
    for earlier in chain.from_iterable(h for h in histories if isinstance(h, list | tuple)):
        status = getattr(earlier, "status_code", None) or getattr(earlier, "status", None)
        cause = getattr(earlier, "error", None)
        if not (_is_proof(cause, home) if cause else _is_refusal(status)):
            return True
    return False


def _incidents(error: BaseException | None, home: str) -> Iterator[list[BaseException]]:
    """An error with those behind it. A library wraps one mishap in several, but one that the
    tool's own code caught was a mishap of its own: an earlier try, say."""
    links: list[BaseException] = []
    for _ in range(_LONGEST_CHAIN):  # Causes can form a ring.
        if error is None or (links and isinstance(links[-1], ToolError)):
            break
        caught = error.__traceback__
        if links and caught and _is_own_module(caught.tb_frame.f_globals.get("__name__", ""), home):
            yield links
            links = []
        links.append(error)
        error = error.__cause__ or error.__context__
    yield links


def _is_proof(error: BaseException, home: str) -> bool:
    if isinstance(error, ToolError | BaseExceptionGroup):
        return _proves(error, home)
    if any(kind.__name__ in _PROOFS for kind in type(error).__mro__):
        return True
    if isinstance(state := getattr(error, "sqlstate", None) or getattr(error, "pgcode", None), str):
        return not state.startswith(_SQL_IN_DOUBT)
    if code := getattr(error, "sqlite_errorcode", None):
        return bool(code & 0xFF != _SQLITE_IO_ERROR)
    return _is_refusal(_http_status(error))


def _is_refusal(status: object) -> bool:
    """After a 5xx the server, or one behind it, may have done the work."""
    return isinstance(status, int) and 400 <= status < 499


def _http_status(error: BaseException) -> object:
    response = getattr(error, "response", None)
    if isinstance(response, Mapping):  # botocore
        return response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    names = ["status_code", "http_status"]
    if getattr(error, "headers", None) is not None:  # aiohttp calls a garbled answer a 400 too.
        names.append("status")
    found = (getattr(source, name, None) for source in (response, error) for name in names)
    return next(filter(None, found), None)


def _is_own(error: BaseException, home: str) -> bool:
    """The tool's own code raised it, and it does not speak of I/O."""
    kinds = type(error).__mro__
    if isinstance(error, ToolError | BaseExceptionGroup):
        return _proves(error, home)
    if isinstance(error, OSError | EOFError) or any(_ABOUT_IO.search(k.__name__) for k in kinds):
        return False
    if _http_status(error):
        return False
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    places = [kind.__module__ for kind in kinds if kind.__module__ != "builtins"]
    places += [frame.f_globals.get("__name__", "") for frame in frames[-1:]]
    is_own = all(_is_own_module(place, home) for place in places)
    return is_own and not any(_may_have_changed(v) for f in frames for v in f.f_locals.values())


def _may_have_changed(value: object) -> bool:
    """Whether this is the answer to an HTTP request that could make a change, and no refusal.
    Code that holds one has met a 5xx, or has tripped over the receipt."""
    if type(value).__name__ not in ("Response", "ClientResponse", "HTTPResponse"):
        return False
    sent = getattr(value, "request", value)
    method = getattr(sent, "method", None) or getattr(sent, "_method", None)  # The last: urllib
    status = getattr(value, "status_code", None) or getattr(value, "status", None)
    return method in ("POST", "PUT", "PATCH", "DELETE") and not _is_refusal(status)


def _is_own_module(name: str, home: str) -> bool:
    package = name.partition(".")[0]
    return package in (home, "fourfold") or not _is_library(package)


@cache
def _is_library(package: str) -> bool:
    if package == "__main__":
        return False
    module = modules.get(package)
    file = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), "")
    installed = (sysconfig.get_path("purelib"), "site-packages", "dist-packages")
    return package in stdlib_module_names or any(folder in file for folder in installed)
