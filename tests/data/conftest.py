import pytest

from stabexp import read_table


@pytest.fixture
def read(tmp_path, request):
    """Read text or bytes as a file. The target is the module's `TARGET` unless it is given."""

    def read(content, target=None, **options):
        path = tmp_path / "homes.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(
            path, target=request.module.TARGET if target is None else target, **options
        )

    return read
