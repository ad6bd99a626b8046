import pytest

from gbdt_gpu.tables import table


@pytest.fixture(autouse=True, params=["as shipped", "by column"])
def few_rows(request, monkeypatch):
    """A small frame is read cell by cell, so each test also runs as if its frames were large."""
    if request.param == "by column":
        monkeypatch.setattr(table, "FEW_ROWS", 0)
