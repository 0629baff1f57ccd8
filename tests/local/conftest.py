import asyncio
from importlib.util import find_spec

import pytest
from support import unavailable

from fourfold.errors import ConfigurationError
from fourfold.models.local import LocalModel, stop_servers


@pytest.fixture(scope="session")
def extra():
    if not all(map(find_spec, ["xllamacpp", "gguf", "huggingface_hub"])):
        unavailable("the 'local' extra is not installed")
    yield
    stop_servers()


@pytest.fixture(scope="session")
def smol(extra):
    """The source of the smallest model, downloaded and converted."""
    source = "HuggingFaceTB/SmolLM2-135M-Instruct"

    async def load():
        async with LocalModel(source, threads=1):
            pass

    try:
        asyncio.run(load())
    except ConfigurationError as error:
        if "hub answered" not in str(error) and "download failed" not in str(error):
            raise
        unavailable(str(error))
    return source


@pytest.fixture
def model(smol):
    return LocalModel(smol, threads=1)
