import pytest
from databases import database_url

from fourfold.stores import MemoryStore


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def store(request, tmp_path):
    """Agents built on a URL share nothing but the database, as two processes would."""
    if request.param == "memory":
        yield MemoryStore()
        return
    with database_url(request.param, tmp_path) as url:
        yield url
