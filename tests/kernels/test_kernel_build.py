import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from jaxcomp.errors import KernelUnavailable
from jaxcomp.kernels import build, cpu

COMMAND = "c++", "-shared", "-fPIC"
pytestmark = pytest.mark.skipif(not shutil.which("c++"), reason="no C++ compiler")


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXCOMP_CACHE", str(tmp_path / "cache"))
    (tmp_path / "common").mkdir()
    (tmp_path / "common" / "inner.h").touch()
    (tmp_path / "tiny.h").write_text('#include "common/inner.h"\n')
    (tmp_path / "tiny.cc").write_text('#include "tiny.h"\nextern "C" int other() { return 1; }\n')
    return tmp_path / "tiny.cc"


def test_a_build_is_reused_until_anything_that_decides_it_changes(source):
    first = build.build(source, COMMAND, "zen")
    stamp = first.stat().st_ino, first.stat().st_mtime_ns
    assert build.build(source, COMMAND, "zen") == first
    assert (first.stat().st_ino, first.stat().st_mtime_ns) == stamp
    others = [build.build(source, COMMAND, "xeon"), build.build(source, (*COMMAND, "-DHIDDEN=2"), "zen")]
    (source.parent / "common" / "inner.h").write_text("// a header\n")
    assert len({first, *others, build.build(source, COMMAND, "zen")}) == 4


def test_concurrent_starts_leave_one_whole_library(source):
    with ThreadPoolExecutor(4) as pool:
        (library,) = set(pool.map(lambda _: build.build(source, COMMAND, ""), range(4)))
    assert list(library.parent.iterdir()) == [library]
    with pytest.raises(KernelUnavailable, match="handler"):  # it loads, and lacks only the symbol
        build.register(library, "cpu")


def test_a_damaged_library_is_built_again(source):
    whole = build.build(source, COMMAND, "").read_bytes()
    for damaged in whole[:5000], whole[:-1] + bytes([whole[-1] ^ 1]):
        build.build(source, COMMAND, "").write_bytes(damaged)
        assert build.build(source, COMMAND, "").read_bytes() == whole


def test_a_compiler_error_is_one_line_and_leaves_nothing(source):
    source.write_text("#error broken on purpose\n")
    with pytest.raises(KernelUnavailable, match=r"^c\+\+ failed: .*broken on purpose$"):
        build.build(source, COMMAND, "")
    assert not list(source.with_name("cache").iterdir())


def test_an_unwritable_cache_names_the_fix(source, monkeypatch):
    monkeypatch.setenv("JAXCOMP_CACHE", str(source / "below-a-file"))
    with pytest.raises(KernelUnavailable, match="JAXCOMP_CACHE"):
        build.build(source, COMMAND, "")


def test_a_kernel_brings_its_own_cpp_library(source):
    source.write_text("#include <string>\nstd::string text(int n) { return std::string(n, 'x'); }\n")
    if not (flags := build.own_runtime(["c++"])):
        pytest.skip("this compiler has no static libstdc++")
    shared, own = (build.build(source, (*COMMAND, *extra), "").read_bytes() for extra in ([], flags))
    assert b"libstdc++.so" in shared and b"libstdc++.so" not in own


def test_cxx_chooses_the_compiler(monkeypatch):
    monkeypatch.setenv("CXX", "c++ -O1")
    assert build.find_compiler("CXX", "other") == ["c++", "-O1"]
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(KernelUnavailable, match="no-such-compiler"):
        cpu.library("none.cc", {})
    monkeypatch.delenv("CXX")
    monkeypatch.setenv("PATH", "")
    with pytest.raises(KernelUnavailable, match=r"install g\+\+"):
        cpu.library("none.cc", {})
