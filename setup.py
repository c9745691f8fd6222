"""Builds tokendraw._native, with CUDA where nvcc is found.

TOKENDRAW_CUDA_ARCHS lists the GPUs to compile for, as in "80 90", or is "none" for a CPU build.
By default there is code for each generation from sm_75 on. PTX for the newest is always added.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

OLDEST_ARCH = 75
INCLUDES = ["-Icsrc", "-Icsrc/include"]

# No fused or reordered arithmetic: the contract fixes the rounding of every edit.
C_FLAGS = [
    "-std=c11",
    "-O3",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-fopenmp-simd",
    "-fvisibility=hidden",
    "-Wall",
    "-Wextra",
]
# Without exceptions and guarded statics, the objects need no libstdc++.
NVCC_FLAGS = [
    "-std=c++17",
    "-O3",
    "-fmad=false",
    "--threads=0",
    "-Xcompiler=-fPIC,-fvisibility=hidden,-ffp-contract=off",
    "-Xcompiler=-fno-exceptions,-fno-threadsafe-statics",
]


def find_nvcc():
    toolkit = os.environ.get("CUDA_HOME")
    found = shutil.which("nvcc", path=toolkit and os.path.join(toolkit, "bin"))
    return found and Path(found).resolve()


def default_archs(nvcc):
    """The oldest of each generation, whose code the rest of that generation runs too."""
    listing = subprocess.check_output([nvcc, "--list-gpu-arch"], text=True)
    known = sorted(map(int, re.findall(r"compute_(\d+)", listing)), reverse=True)
    return sorted({arch // 10: arch for arch in known if arch >= OLDEST_ARCH}.values())


def arch_flags(nvcc, wanted):
    if not re.fullmatch(r"[\d\s,;]*", wanted):
        raise CompileError(f'TOKENDRAW_CUDA_ARCHS is {wanted!r}; give "none", or as in "80 90"')
    archs = sorted(map(int, re.findall(r"\d+", wanted))) or default_archs(nvcc)
    flags = [f"-gencode=arch=compute_{arch},code=sm_{arch}" for arch in archs]
    return [*flags, f"-gencode=arch=compute_{archs[-1]},code=compute_{archs[-1]}"]


def sources(*patterns):
    return [path for pattern in patterns for path in sorted(Path().glob(pattern))]


def is_fresh(target, command):
    """Whether this very command made the object, after the last change to any file it read."""
    try:
        built = target.stat().st_mtime
        rule = target.with_suffix(".d").read_text().replace("\\\n", " ")
        return target.with_suffix(".command").read_text() == shlex.join(command) and all(
            os.stat(name).st_mtime < built for name in shlex.split(rule.partition(":")[2])
        )
    except OSError:
        return False


class BuildNative(build_ext):
    def build_extension(self, ext):
        wanted = os.environ.get("TOKENDRAW_CUDA_ARCHS", "")
        nvcc = None if wanted == "none" else find_nvcc()
        if wanted not in ("", "none") and not nvcc:
            raise CompileError("TOKENDRAW_CUDA_ARCHS is set, but nvcc is not found; set CUDA_HOME")

        cc = [*self.compiler.compiler_so, *C_FLAGS, *INCLUDES]
        binding = [*cc, "-Icuda", f"-DTD_WITH_CUDA={int(bool(nvcc))}"]
        binding += [f"-isystem{path}" for path in (*self.include_dirs, numpy.get_include())]
        jobs, libraries, library_dirs = [], ["m", "pthread"], []
        if nvcc:
            toolkit = nvcc.parent.parent
            kernels = [str(nvcc), *NVCC_FLAGS, *arch_flags(nvcc, wanted), *INCLUDES]
            jobs += [(path, kernels) for path in sources("cuda/*.cu")]
            jobs += [(Path("cuda/runtime.c"), [*cc, f"-isystem{toolkit / 'include'}"])]
            libraries = ["cudart_static", "dl", "rt", *libraries]
            library_dirs = [str(toolkit / "lib64"), str(toolkit / "lib")]
        else:
            reason = "as asked" if wanted else "since nvcc is not found"
            print(f"tokendraw: building for the CPU only, {reason}", file=sys.stderr)
        jobs += [(path, cc) for path in sources("csrc/cpu/*.c", "csrc/api/*.c")]
        jobs += [(path, binding) for path in sources("csrc/python/*.c")]

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            objects = list(pool.map(lambda job: self.compile_if_stale(*job), jobs))
        self.compiler.force = True  # the list of objects may have changed, though none is newer
        self.compiler.link_shared_object(
            objects, self.get_ext_fullpath(ext.name), libraries=libraries, library_dirs=library_dirs
        )

    def compile_if_stale(self, source, compiler):
        target = Path(self.build_temp, f"{source}.o")
        command = [*compiler, "-MMD", "-MF", str(target.with_suffix(".d"))]
        command += ["-c", str(source), "-o", str(target)]
        if self.force or not is_fresh(target, command):
            print(f"compiling {source}", flush=True)
            target.parent.mkdir(parents=True, exist_ok=True)
            target.unlink(missing_ok=True)
            if subprocess.run(command, check=False).returncode:
                raise CompileError(f"failed: {shlex.join(command)}")
            target.with_suffix(".command").write_text(shlex.join(command))
        return str(target)


setup(
    ext_modules=[Extension("tokendraw._native", sources=[], py_limited_api=True)],
    cmdclass={"build_ext": BuildNative},
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
