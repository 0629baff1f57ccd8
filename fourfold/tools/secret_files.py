"""Which files hold a project's secrets, and so are kept from models and indexes. No I/O."""

from __future__ import annotations

import fnmatch
import os
import re
from collections.abc import Iterable
from itertools import pairwise
from pathlib import PurePath

from fourfold.errors import ConfigurationError

_SECRET_NAMES = """
    .env .env[._~-]* .envrc *.env *.env.local .flaskenv .dev.vars
    .git .hg .svn .git-credentials .gitconfig
    .ssh id_rsa* id_dsa* id_ecdsa* id_ed25519* ssh_host_*_key .gnupg
    *.key *key.pem *.p8 *.p12 *.pfx *.ppk *.jks *.keystore *.keytab *.kdbx
    .aws .azure .kube kubeconfig *.kubeconfig .dockercfg .boto .s3cfg .vault-token
    *.tfstate *.tfstate.backup *.tfvars *.tfvars.json .terraformrc .terraform.d
    .netrc _netrc .npmrc .pypirc .pgpass .my.cnf .htpasswd .*_history
    secrets .secrets secrets.json secrets.toml secrets.yaml secrets.yml
    credentials credentials.json credentials.toml credentials.yaml credentials.yml
    .credentials.json *_credentials.json client_secret*.json
"""
_HARMLESS_NAMES = "*.pub *.example *.sample *.template *.dist"
_SECRETS_IN_FOLDERS = {
    (".config", "gcloud"),
    (".config", "gh"),
    (".docker", "config.json"),
    ("huggingface", "token"),
    ("huggingface", "stored_tokens"),
}
_PRIVATE_KEY = re.compile(  # With its body: code and manuals may well name the header.
    r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
    r"(?:\s|\\[rn])(?:\\[rn]|[\s\"'+]){0,200}[A-Za-z0-9][A-Za-z0-9+/:-]{7}"
)


def _any_of(globs: Iterable[str], flags: int = 0) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)", flags)


# Case is ignored, as it is by the file systems of macOS and Windows.
_SECRET = _any_of(_SECRET_NAMES.split(), re.IGNORECASE)
_HARMLESS = _any_of(_HARMLESS_NAMES.split(), re.IGNORECASE)


class SecretFiles:
    """Judges paths that are relative to `root`. Those that match a glob in `allowed` pass."""

    def __init__(self, root: PurePath, allowed: Iterable[str] = ()) -> None:
        if isinstance(allowed, str | os.PathLike):
            raise ConfigurationError(f"allow_secrets is a list, such as [{str(allowed)!r}]")
        self.allowed = sorted(PurePath(glob).as_posix() for glob in allowed)
        for glob in self.allowed:
            if glob.startswith(("/", "~", "../")):
                raise ConfigurationError(f"name the secret {glob!r} relative to {root}")
        self._root = root
        self._allowed = _any_of([*self.allowed, *(f"{glob}/*" for glob in self.allowed)])

    def by_name(self, path: PurePath) -> bool:
        """Whether its name, or that of a folder between it and the root, is a secret's."""
        parts = [part.lower() for part in (self._root.name, *path.parts)]
        is_secret = any(
            (folder, name) in _SECRETS_IN_FOLDERS
            or (_SECRET.match(name) and not _HARMLESS.match(name))
            for folder, name in pairwise(parts)
        )
        return is_secret and not self._allowed.match(path.as_posix())

    def by_content(self, path: PurePath, text: str) -> bool:
        """Whether it holds a private key, which may be saved under any name."""
        return bool(_PRIVATE_KEY.search(text)) and not self._allowed.match(path.as_posix())
