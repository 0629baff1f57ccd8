import pytest
from databases import database_url


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, tmp_path):
    with database_url(request.param, tmp_path) as url:
        yield url


@pytest.fixture
def postgres_url(tmp_path):
    with database_url("postgres", tmp_path) as url:
        yield url


@pytest.fixture
def pooled_url(tmp_path):
    with database_url("pgbouncer", tmp_path) as url:
        yield url
