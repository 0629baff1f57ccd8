"""Every secret here is made up."""

import json
from types import SimpleNamespace

import pytest

from fourfold import ConfigurationError, ToolError
from fourfold.tools import file_tools

SECRET = "bWFkZSB1cCA3ZjNh"
KEY = f"-----BEGIN OPENSSH PRIVATE KEY-----\n{SECRET}\n-----END OPENSSH PRIVATE KEY-----\n"
BY_NAME = [
    ".env",
    "api/.ENV.production",
    "prod.env",
    ".git/config",
    "vendor/lib/.git/hooks/pre-commit",
    ".aws/credentials",
    ".docker/config.json",
    ".npmrc",
    "deploy/id_ed25519",
    "deploy/server.key",
    "secrets/database.txt",
    "terraform.tfstate",
]
SECRETS = dict.fromkeys(BY_NAME, f"PASSWORD={SECRET}\n") | {
    "deploy/production": KEY,
    "tls.pem": KEY.replace("\n", "\r\n"),
    "account.json": json.dumps({"private_key": KEY}),
}
ORDINARY = {
    ".env.example": "PASSWORD=",
    ".gitignore": ".env",
    ".github/workflows/ci.yml": "on: push",
    "deploy/id_ed25519.pub": "ssh-ed25519 AAAA",
    "ca.pem": "-----BEGIN CERTIFICATE-----\nAAAABBBBCCCC",
    "shop/secrets.py": 'is_key = text.startswith("-----BEGIN PRIVATE KEY-----") and something',
    "docs/environment.md": "Set the PASSWORD, and\n-----BEGIN PRIVATE KEY-----\n...\n",
}


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "secrets" / ".shop"  # What lies above the root does not count.
    for name, text in (SECRETS | ORDINARY).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text.encode())
    return root


def tools(root, **options):
    return SimpleNamespace(**{tool.name: tool for tool in file_tools(root, write=True, **options)})


def check_is_closed(files, path):
    for use in (
        files.read_file,
        lambda path: files.search_files(".", path),
        lambda path: files.write_file(path, "changed"),
        lambda path: files.edit_file(path, SECRET, "changed"),
        lambda path: files.edit_file(path, "a wrong guess", "changed"),
    ):
        with pytest.raises(ToolError, match="the user has not allowed it"):
            use(path)


@pytest.mark.parametrize("path", SECRETS)
def test_a_secret_is_neither_read_nor_searched_nor_changed(root, path):
    (root / "link.txt").symlink_to(path)
    for spelling in (path, f"docs/../{path}", str(root / path), "link.txt"):
        check_is_closed(tools(root), spelling)
    assert (root / path).read_bytes() == SECRETS[path].encode()


def test_a_link_with_a_secrets_name_is_closed(root):
    (root / ".env.local").symlink_to("docs/environment.md")
    check_is_closed(tools(root), ".env.local")


def test_a_search_says_that_it_passed_over_secrets(root):
    found = tools(root).search_files(f"PASSWORD|{SECRET}")
    assert "docs/environment.md:1" in found and ".env may hold secrets" in found
    assert SECRET not in found


def test_no_secret_is_created_and_no_secret_folder_is_listed(root):
    files = tools(root)
    for path, content in {".git/hooks/post-merge": "", ".ssh/config": "", "new.txt": KEY}.items():
        with pytest.raises(ToolError, match="not allowed"):
            files.write_file(path, content)
        assert not (root / path).exists()
    with pytest.raises(ToolError, match="not allowed"):
        files.list_files(".git")


@pytest.mark.parametrize("path", ORDINARY)
def test_files_that_only_resemble_secrets_are_open(root, path):
    assert tools(root).read_file(path) == ORDINARY[path]


def test_only_the_listed_secrets_are_open(root):
    files = tools(root, allow_secrets=["./.env", "deploy/", "*.pem"])
    for path in (".env", "deploy/server.key", "deploy/production", "tls.pem"):
        assert SECRET in files.read_file(path)
    files.edit_file(".env", SECRET, "changed")
    (root / "deploy/link").symlink_to("../prod.env")
    for path in ("prod.env", "deploy/link", "deploy/../.npmrc"):
        check_is_closed(files, path)


@pytest.mark.parametrize(("allowed", "problem"), [("*.env", "a list"), (["/a/.env"], "relative")])
def test_a_list_that_cannot_mean_what_it_says_is_refused(root, allowed, problem):
    with pytest.raises(ConfigurationError, match=problem):
        file_tools(root, allow_secrets=allowed)
