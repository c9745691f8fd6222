"""The static library, as an engine in C or C++ builds, links and calls it.

TOKENDRAW_TEST_LIBRARY names an archive that `make` has built, to be tested in place of a new one.
A new one has CUDA only if the machine has a GPU.
"""

import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import tokendraw
from backends import machine

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples" / "c"
PROGRAMS = ROOT / "tests" / "c"
WARNINGS = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]


def run(*command, **switches):
    process = subprocess.run(
        command, env=os.environ | switches, capture_output=True, text=True, check=False
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def installed(program, path=None):
    return shutil.which(program, path=path) or pytest.skip(f"{program} is not installed")


def symbols(archive, *which):
    """For each object in the archive, the names of its global symbols."""
    found = {}
    for line in run("nm", "--portability", "-A", "-g", *which, archive).splitlines():
        member, name = re.match(r".*\[(.*)\]: (\S+)", line).groups()
        found.setdefault(member, set()).add(name)
    return found


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    if prebuilt := os.environ.get("TOKENDRAW_TEST_LIBRARY"):
        return Path(prebuilt).resolve()
    build = tmp_path_factory.mktemp("library")
    archs = {} if machine()["cuda"] else {"TOKENDRAW_CUDA_ARCHS": "none"}
    run(installed("make"), "-C", ROOT, f"-j{os.cpu_count()}", f"BUILD={build}", **archs)
    return build / "libtokendraw.a"


@pytest.fixture(scope="module")
def link(library, tmp_path_factory):
    def link(source, *flags, compiler="cc", headers=library.parent, sources=()):
        program = tmp_path_factory.mktemp("program") / source.stem
        run(
            compiler,
            *WARNINGS,
            f"-I{headers}",
            source,
            *sources,
            library,
            *flags,
            "-lm",
            "-o",
            program,
        )
        return program

    return link


@pytest.fixture(scope="module")
def with_cuda(library):
    """The flags for a program that uses the GPU. They name no C++ library."""
    if not machine()["cuda"] and ".cu.o" not in run("ar", "t", library):
        pytest.skip("the archive has no CUDA; name one that has in TOKENDRAW_TEST_LIBRARY")
    home = os.environ.get("CUDA_HOME")
    toolkit = Path(installed("nvcc", home and f"{home}/bin")).resolve().parents[1]
    places = []
    for root in (toolkit, *toolkit.glob("targets/*")):
        places += [f"-isystem{root}/include", f"-L{root}/lib64", f"-L{root}/lib"]
    return [*places, "-lcudart_static", "-ldl", "-lrt", "-lpthread"]


# ---- The examples ----


def what_python_draws():
    logits = ((np.arange(50000) + 777 * np.arange(2)[:, None]) * 7919 % 50021) / 64
    calls = {"greedy": {"temperature": 0}}
    calls |= {f"step {step}": {"temperature": 0.8, "step": step} for step in range(4)}
    text = ""
    for name, settings in calls.items():
        tokens = tokendraw.sample_logits(logits, top_k=50, top_p=0.9, seed=42, **settings)
        text += f"{name}: {tokens[0]} {tokens[1]}\n"
    return text


def test_host_example_draws_what_python_draws(link):
    """It links with libm alone, whether or not the archive has CUDA."""
    assert run(link(EXAMPLES / "host.c", "-std=c99")) == what_python_draws()


@pytest.mark.gpu
def test_device_example_draws_what_python_draws(link, with_cuda):
    assert run(link(EXAMPLES / "device.c", *with_cuda)) == what_python_draws()


def test_device_example_links_and_says_that_it_has_no_device(link, with_cuda):
    program = link(EXAMPLES / "device.c", *with_cuda)
    with pytest.raises(AssertionError, match=r"^CUDA: \w"):
        run(program, CUDA_VISIBLE_DEVICES="")


def test_the_manuals_programs_print_what_the_page_shows(link, tmp_path):
    page = (ROOT / "docs" / "c-library.md").read_text(encoding="utf-8")
    programs = re.findall(r"```c\n(.*?)```\n\n```text\n(.*?)```", page, re.S)
    assert len(programs) == page.count("```c\n") > 0
    for source, shown in programs:
        (tmp_path / "manual.c").write_text(source)
        assert run(link(tmp_path / "manual.c")) == shown


# ---- Symbols and the header ----


def test_host_code_needs_only_mem_functions_and_libm(library):
    libm = run("cc", "-print-file-name=libm.so.6").strip()
    if not Path(libm).is_absolute():
        pytest.skip("the list of libm's functions is read from glibc's libm.so.6")
    listing = run("nm", "--portability", "--dynamic", "--defined-only", libm)
    allowed = set(re.findall(r"^\w+", listing, re.M))
    allowed |= {"memcpy", "memmove", "memset", "memcmp"}
    allowed |= {"_GLOBAL_OFFSET_TABLE_", "__popcountdi2"}  # from the linker and the compiler
    needed, defined = (
        set().union(*(names for member, names in found.items() if member.endswith(".c.o")))
        for found in (symbols(library, "--undefined-only"), symbols(library, "--defined-only"))
    )
    assert "td_make_plan" in needed
    assert needed - defined - allowed == set()


def test_every_global_name_starts_with_td(library):
    names = set().union(*symbols(library, "--defined-only").values())
    assert "td_host_run" in names
    # A kernel's name is mangled, and nvcc derives that of its launcher from it.
    ours = re.compile(r"td_|_Z\d+(__device_stub__Z\d+)?td_")
    assert [name for name in names if not ours.match(name)] == []


@pytest.mark.parametrize(
    ("compiler", "language", "standard"),
    [
        ("gcc", "c", "c99"),
        ("clang", "c", "c99"),
        ("g++", "c++", "c++11"),
        ("clang++", "c++", "c++20"),
    ],
)
def test_header_compiles_without_warnings(library, compiler, language, standard, tmp_path):
    source = tmp_path / "twice"
    source.write_text('#include "tokendraw.h"\n' * 2)
    flags = [*WARNINGS, "-Wconversion", "-Wshadow", "-Wundef", f"-I{library.parent}"]
    run(installed(compiler), "-fsyntax-only", f"-x{language}", f"-std={standard}", *flags, source)


def test_a_shared_library_in_cpp_can_hold_it(link, tmp_path):
    source = tmp_path / "engine.cpp"
    source.write_text("""
        #include "tokendraw.h"
        extern "C" int engine() {
            td_call call = td_defaults();
            return td_host_run(&call, nullptr, 0) != TD_BAD_COMBINATION;
        }
    """)
    engine = link(source, "-shared", "-fPIC", "-Wl,--no-undefined", compiler=installed("c++"))
    (tmp_path / "main.c").write_text("int engine(void); int main(void) { return engine(); }")
    run("cc", tmp_path / "main.c", engine, "-o", tmp_path / "main")
    run(tmp_path / "main")
    assert " td_" not in run("nm", "--dynamic", engine)


# ---- The functions ----


def cases(source):
    names = re.findall(r"^CASE\((\w+)\)", (PROGRAMS / source).read_text(), re.M)
    assert names
    return [pytest.param(n, marks=[pytest.mark.gpu] if n.startswith("gpu_") else []) for n in names]


@pytest.fixture(scope="module")
def host_api(link):
    return link(PROGRAMS / "host_api.c", "-pthread")


@pytest.fixture(scope="module")
def device_api(link, with_cuda):
    return link(PROGRAMS / "device_api.c", *with_cuda)


@pytest.mark.parametrize("case", cases("host_api.c"))
def test_host(host_api, case):
    assert run(host_api, case) == ""


@pytest.fixture(scope="module")
def front_end(link):
    shared = sorted((ROOT / "csrc" / "call").glob("*.c"))
    return link(PROGRAMS / "front_end.c", f"-I{ROOT / 'csrc'}", sources=shared)


@pytest.mark.parametrize("case", cases("front_end.c"))
def test_a_front_end_needs_no_python(front_end, case):
    assert run(front_end, case) == ""


@pytest.mark.parametrize("case", cases("device_api.c"))
def test_device(device_api, case):
    hidden = {} if case.startswith("gpu_") else {"CUDA_VISIBLE_DEVICES": ""}
    assert run(device_api, case, **hidden) == ""


@pytest.fixture(scope="module")
def host_features(link):
    return link(PROGRAMS / "features.c")


@pytest.fixture(scope="module")
def device_features(link, with_cuda):
    return link(PROGRAMS / "features.c", "-DON_DEVICE", *with_cuda)


@pytest.mark.parametrize("case", cases("features.c"))
def test_feature_on_the_host(host_features, case):
    assert run(host_features, case) == ""


@pytest.mark.gpu
@pytest.mark.parametrize("case", cases("features.c"))
def test_feature_on_the_device(device_features, case):
    assert run(device_features, case) == ""


# ---- Other versions of the header ----


@pytest.fixture
def run_with_header(library, link, tmp_path):
    def run_with_header(pattern, replacement):
        header, count = re.subn(pattern, replacement, (library.parent / "tokendraw.h").read_text())
        assert count == 1
        (tmp_path / "tokendraw.h").write_text(header)
        return run(link(PROGRAMS / "any_version.c", headers=tmp_path)).splitlines()

    return run_with_header


def test_a_caller_with_a_newer_header_is_refused(run_with_header):
    assert run_with_header(r"\} td_call;", "td_real later; } td_call;") == ["TD_BAD_VERSION"]


def test_a_caller_with_an_older_header_keeps_its_tokens(run_with_header):
    status, *tokens = run_with_header(r"(?s)td_real top_n_sigma\b.*?\} td_call;", "} td_call;")
    expected = tokendraw.sample_logits(np.arange(1000) / 64, top_p=0.9, seed=7, n=8)
    assert (status, list(map(int, tokens))) == ("no error", expected.tolist())


@pytest.mark.parametrize("release", sorted((PROGRAMS / "released").iterdir()), ids=lambda x: x.name)
def test_a_program_built_with_a_released_header_keeps_its_tokens(release, link):
    status, *tokens = run(link(PROGRAMS / "any_version.c", headers=release)).splitlines()
    expected = tokendraw.sample_logits(np.arange(1000) / 64, top_p=0.9, seed=7, n=8)
    assert (status, list(map(int, tokens))) == ("no error", expected.tolist())
    assert run(link(EXAMPLES / "host.c", headers=release)) == what_python_draws()


@pytest.mark.parametrize("release", sorted((PROGRAMS / "released").iterdir()), ids=lambda x: x.name)
def test_td_call_begins_as_a_released_header_has_it(release):
    def fields(header):
        text = re.sub(r"(?s)/\*.*?\*/", "", (header / "tokendraw.h").read_text())
        return re.search(r"(?s)struct td_call \{(.*)\} td_call;", text)[1].split()

    assert fields(ROOT / "csrc" / "include")[: len(fields(release))] == fields(release)
