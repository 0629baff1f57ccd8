"""Finding a model, on disk and on a stand-in for the hub."""

import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from fourfold.errors import ConfigurationError
from fourfold.models.local import LocalModel


async def opened(source, **options):
    async with LocalModel(source, threads=1, **options) as model:
        return model


@pytest.fixture
def weights(extra):
    from fourfold.models.local import weights

    return weights


@pytest.fixture
def refusing_hub(monkeypatch):
    """The paths that were asked of a hub that refuses everything."""
    asked = []

    class Refuse(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(403)

    with ThreadingHTTPServer(("127.0.0.1", 0), Refuse) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        yield asked
        server.shutdown()


async def test_a_missing_extra_names_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    with pytest.raises(ConfigurationError, match=r"pip install .*\[local\]"):
        await opened("never/started")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("models/absent.gguf", "'models/absent.gguf': there is no such file"),
        ("broken.gguf", "cannot load broken.gguf: .*invalid magic"),
        ("empty", "'empty': it has no .gguf file"),
        ("some/repo", "'some/repo': the hub answered 403"),
    ],
)
async def test_a_bad_source_is_one_clear_line(
    extra, refusing_hub, tmp_path, monkeypatch, source, message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "broken.gguf").write_text("not a model")
    (tmp_path / "empty").mkdir()
    with pytest.raises(ConfigurationError, match=message) as raised:
        await opened(source)
    assert "\n" not in str(raised.value)


async def test_a_refused_default_falls_back_to_the_cached_smoke_test(
    smol, weights, refusing_hub, tmp_path, monkeypatch
):
    name = f"models--{smol.replace('/', '--')}"  # A cache with that model and no other.
    (tmp_path / name).symlink_to(f"{weights.HF_HUB_CACHE}/{name}")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    model = await opened(None, context_window=512)
    assert model.name == smol and model.context_window == 512
    assert "403" in model.description and "smoke test" in model.description
    assert refusing_hub == ["/api/models/Qwen/Qwen3-1.7B-GGUF"]


async def test_a_folder_with_a_gguf_file(smol, weights, tmp_path):
    (tmp_path / "mine.gguf").symlink_to(weights.find(smol).path)
    model = await opened(tmp_path, context_window=9000)
    assert model.context_window == 8192  # What it was trained for.


def test_other_checkpoints_are_not_converted(weights, tmp_path):
    for name in ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"):
        (tmp_path / name).write_text('{"model_type": "qwen3"}')
    with pytest.raises(ConfigurationError, match="only SmolLM2"):
        weights.find(str(tmp_path))


def test_choosing_among_files(weights):
    shards = ["m-Q8_0-00001-of-00002.gguf", "m-Q8_0-00002-of-00002.gguf"]
    assert weights.choose(["m-F16.gguf", "m-Q4_K_M.gguf", *shards]) == ["m-Q4_K_M.gguf"]
    assert weights.choose(["m-F16.gguf", *shards[::-1]]) == shards
    assert weights.choose(["m-F16.gguf", "mmproj-Q8_0.gguf"]) == ["m-F16.gguf"]
    assert weights.choose(["m-F16.gguf", *shards], "m-F16.gguf") == ["m-F16.gguf"]
    with pytest.raises(ConfigurationError, match="name one of its files"):
        weights.choose(["a.gguf", "b.gguf"])
    with pytest.raises(ConfigurationError, match=r"no c\.gguf, only: a\.gguf"):
        weights.choose(["a.gguf"], "c.gguf")
