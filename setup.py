"""Builds tokendraw._native, with CUDA where nvcc is found.

TOKENDRAW_CUDA_ARCHS lists the GPUs to compile for, as in "80 90", or is "all" or "none".
cuda/archs.sh says what the default is.
"""

import os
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


def flags(directory):
    """The flags that the Makefile uses too."""
    return shlex.split(Path(directory, "flags.txt").read_text(), comments=True)


def find_nvcc():
    home = os.environ.get("CUDA_HOME")
    found = shutil.which("nvcc", path=os.path.join(home, "bin") if home else None)
    if home and not found:
        raise CompileError(
            f"CUDA_HOME is {home}, which has no bin/nvcc; correct it, or set "
            "TOKENDRAW_CUDA_ARCHS=none to build for the CPU only"
        )
    return found and Path(found).resolve()


def toolkit_directories(nvcc, *names):
    """NVIDIA's installer links these into the toolkit's top. conda leaves them under targets/."""
    toolkit = nvcc.parent.parent
    return [str(root / name) for root in (toolkit, *toolkit.glob("targets/*")) for name in names]


def arch_flags(nvcc, wanted):
    command = ["sh", "cuda/archs.sh", nvcc, wanted]
    listing = subprocess.run(command, capture_output=True, text=True, check=False)
    if listing.returncode:
        raise CompileError(listing.stderr.strip())
    return listing.stdout.split()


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

        cc = [*self.compiler.compiler_so, *flags("csrc")]
        binding = [*cc, "-fno-plt", "-Icuda", f"-DTD_WITH_CUDA={int(bool(nvcc))}"]
        binding += [f"-isystem{path}" for path in (*self.include_dirs, numpy.get_include())]
        jobs, libraries, library_dirs = [], ["dl", "m", "pthread"], []
        if nvcc:
            headers = [f"-isystem{path}" for path in toolkit_directories(nvcc, "include")]
            kernels = [str(nvcc), *flags("cuda"), *arch_flags(nvcc, wanted)]
            jobs += [(path, kernels) for path in sources("cuda/kernels/*.cu", "cuda/*.cu")]
            jobs += [(path, [*cc, *headers]) for path in sources("cuda/*.c")]
            libraries = ["cudart_static", "rt", *libraries]
            library_dirs = toolkit_directories(nvcc, "lib64", "lib")
        else:
            reason = "as asked" if wanted else "since nvcc is not found"
            print(f"tokendraw: building for the CPU only, {reason}", file=sys.stderr)
        jobs += [(path, cc) for path in sources("csrc/cpu/*.c", "csrc/core/plan/*.c")]
        jobs += [(path, binding) for path in sources("csrc/call/*.c", "csrc/python/*.c")]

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
