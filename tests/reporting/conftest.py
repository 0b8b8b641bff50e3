import pytest


@pytest.fixture
def skip_slow_tables(monkeypatch):
    """Omit the tables that refit or simulate the model."""
    monkeypatch.setattr("longclust.reporting.contents.build_structure_table", lambda result: None)
    monkeypatch.setattr("longclust.reporting.contents.build_model_check_parts", lambda result: [])
