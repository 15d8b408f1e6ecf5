import os

import pytest

from arraydb_storage import QueryError
from arraydb_storage.system.sizes import default_memory_limit, format_size, parse_size

MACHINE = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.parametrize(
    ("text", "size"),
    [(123, 123), ("12 B", 12), ("1kb", 1000), ("8.2MB", 8_200_000), (" 1.5 GiB ", 3 << 29), ("2T", 2 * 10**12)],
)
def test_parse_size(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["", "MB", "-1MB", -5, "1 parsec", "1iB", "1,000", None])
def test_what_is_not_a_size_is_refused(text):
    with pytest.raises(QueryError, match="not a size"):
        parse_size(text)


def test_format_size():
    assert list(map(format_size, [0, 999, 999_999, 1_234_567, 2e12])) == ["0 B", "999 B", "1 MB", "1.23 MB", "2.0 TB"]


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        pytest.param(None, {}, MACHINE // 2, id="no groups"),
        pytest.param("0::/", {"memory.max": "max"}, MACHINE // 2, id="v2 unlimited"),
        pytest.param("0::/a/b", {"a/b/memory.max": 80_000_000}, 40_000_000, id="v2"),
        pytest.param("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": 60_000_000}, 30_000_000, id="v2 parent"),
        pytest.param("0::/a", {"a/memory.max": 4096}, 1_000_000, id="floor"),
        pytest.param(
            "5:cpu,cpuacct:/other\n4:memory:/job",
            {"memory/job/memory.limit_in_bytes": 50_000_000, "memory/other/memory.limit_in_bytes": 4_000_000},
            25_000_000,
            id="v1",
        ),
        pytest.param("4:memory:/docker/x", {"memory/memory.limit_in_bytes": 8_000_000}, 4_000_000, id="v1 container"),
        pytest.param("4:memory:/", {"memory/memory.limit_in_bytes": 2**63 - 4096}, MACHINE // 2, id="v1 unlimited"),
    ],
)
def test_the_default_limit_is_half_the_tightest_bound(tmp_path, membership, files, expected):
    tree = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    if membership:
        tree["proc/self/cgroup"] = membership
    for name, text in tree.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert default_memory_limit(tmp_path) == expected
