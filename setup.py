"""Compile each kernel module once per SIMD target. See docs/installation.md."""

import os
import re
import shutil
import sys
import sysconfig
import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CCompilerError

CORE_DIRECTORY = Path("disen/_core")
GENERATED_DIRECTORY = Path("build/cython")
CPU_MODULE = "disen._core.cpu"
SHARED_MODULE = "disen._core._cyutility"
KERNELS = sorted({path.stem for path in CORE_DIRECTORY.glob("*.pyx")} - {"cpu"})

# The float64 target is for gradient checks, whose tolerances are below float32 precision.
TARGET_FLAGS = {"baseline": [], "float64": ["-DDISEN_FLOAT64", "-Wno-psabi"]}
if sysconfig.get_platform().endswith(("x86_64", "amd64")):
    TARGET_FLAGS["x86_64_v3"] = ["-march=x86-64-v3"]
    TARGET_FLAGS["x86_64_v4"] = ["-march=x86-64-v4", "-mprefer-vector-width=512"]

KERNEL_FLAGS = ["-O3", "-fno-wrapv", "-fno-math-errno", "-fno-trapping-math"]
LINK_FLAGS = []
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": False,
    "wraparound": False,
    "initializedcheck": False,
    "cdivision": True,
    # The kernels are not introspected or pickled, so generate no code for that.
    "binding": False,
    "auto_pickle": False,
    "autotestdict": False,
    "optimize.unpack_method_calls": False,
}
COMMON_FLAGS = [
    "-g0",
    # Cython's generated code triggers these warnings.
    "-Wno-unused-function",
    "-Wno-maybe-uninitialized",
    "-Wno-unknown-warning-option",
    # Its fast paths for Python objects lengthen the build and speed up no kernel.
    "-DCYTHON_USE_PYLONG_INTERNALS=0",
    "-DCYTHON_USE_UNICODE_INTERNALS=0",
    "-DCYTHON_UNPACK_METHODS=0",
]
if os.environ.get("DISEN_SANITIZE"):  # see `make sanitize`
    LINK_FLAGS += ["-fsanitize=address,undefined"]
    KERNEL_FLAGS += ["-O1", "-g1", "-fno-sanitize-recover=all", *LINK_FLAGS]
    DIRECTIVES |= {"boundscheck": True, "initializedcheck": True}

OPENMP_PROBE = "#include <omp.h>\nint count(void) { return omp_get_max_threads(); }\n"


class OpenMPFlags(NamedTuple):
    compile_flags: list[str]
    link_flags: list[str]
    # The runtime library, if it must be copied next to the modules.
    runtime_path: Path | None = None


def select_targets() -> dict[str, list[str]]:
    """Return the flags of each target that DISEN_TARGETS lists. The default is "native"."""
    all_targets = {name: flags for name, flags in TARGET_FLAGS.items() if name != "float64"}
    missing_levels = np.show_config("dicts")["SIMD Extensions"].get("not found", [])
    unsupported = [level.lower().replace("x86", "x86_64") for level in missing_levels]
    native = {name: all_targets[name] for name in all_targets if name not in unsupported}
    if len(native) > 1:
        # This machine does not load it, and the lower level shortens the install.
        native["baseline"] = ["-O1"]
    choices = {name: {name: flags} for name, flags in TARGET_FLAGS.items()}
    choices |= {"native": native, "all": all_targets}
    names = (os.environ.get("DISEN_TARGETS") or "native").split(",")
    if unknown := [name for name in names if name not in choices]:
        raise SystemExit(f"DISEN_TARGETS lists {unknown}; the choices are {list(choices)}.")
    return {target: flags for name in names for target, flags in choices[name].items()}


def get_c_path(module: str) -> Path:
    return GENERATED_DIRECTORY / f"{module}.c"


def make_extension(module: str, flags: list[str], link_flags: list[str]) -> Extension:
    return Extension(
        module,
        [str(get_c_path(module))],
        depends=["setup.py", *map(str, CORE_DIRECTORY.glob("*.h"))],
        include_dirs=[str(CORE_DIRECTORY)],
        extra_compile_args=[*COMMON_FLAGS, *flags],
        extra_link_args=[*link_flags],
    )


def make_extensions() -> list[Extension]:
    """Return the target-independent modules, and one module per kernel and target."""
    return [
        *(make_extension(module, ["-O2"], []) for module in (SHARED_MODULE, CPU_MODULE)),
        *(
            make_extension(
                f"disen._core.{target}.{kernel}", KERNEL_FLAGS + flags, LINK_FLAGS
            )
            for kernel in KERNELS
            for target, flags in select_targets().items()
        ),
    ]


def set_inlining(code: str) -> str:
    """Always inline our `cdef inline` functions, and never inline Cython's own helpers.

    Kernels are specialized by passing constants to inline functions. The helpers convert
    arguments and count references, and inlining them doubles the compile time. Cython
    marks both with one macro, and prefixes only our functions' names with `__pyx_f_`.
    """
    forced = "static inline __attribute__((always_inline)) "
    code = re.sub(r"static CYTHON_INLINE (?=[^(\n]*__pyx_f(use)?_)", forced, code)
    return f"#define CYTHON_INLINE __attribute__((noinline))\n{code}"


def generate_c_files(extensions: list[Extension]) -> None:
    """Translate each .pyx file once, and write a C file for each of `extensions`."""
    directory = GENERATED_DIRECTORY / "translated"
    directory.mkdir(parents=True, exist_ok=True)
    sources = [
        Extension(f"disen._core.{path.stem}", [str(path)])
        for path in sorted(CORE_DIRECTORY.glob("*.pyx"))
    ]
    translated = cythonize(
        [*sources, Extension(SHARED_MODULE, [str(directory / "_cyutility.c")])],
        build_dir=str(directory),
        compiler_directives=DIRECTIVES,
        shared_utility_qualified_name=SHARED_MODULE,
        nthreads=os.process_cpu_count(),
    )
    paths = {module.name.rpartition(".")[2]: module.sources[0] for module in translated}
    for extension in extensions:
        code = Path(paths[extension.name.rpartition(".")[2]]).read_text("utf-8")
        if extension.name != SHARED_MODULE:
            code = set_inlining(code)
        path = get_c_path(extension.name)
        if not path.exists() or path.read_text("utf-8") != code:
            path.write_text(code, "utf-8")


def list_unix_openmp_flags() -> list[OpenMPFlags]:
    """Return the ways to enable OpenMP in GCC and Clang, in order of preference."""
    candidates = [OpenMPFlags(["-fopenmp"], ["-fopenmp"])]
    if sys.platform == "darwin":
        # Apple's Clang has no OpenMP runtime, and Homebrew's is not on the search path.
        flags = ["-Xpreprocessor", "-fopenmp"]
        candidates.append(OpenMPFlags(flags, ["-lomp"]))
        for prefix in (os.environ.get("HOMEBREW_PREFIX") or "/opt/homebrew", "/usr/local"):
            libomp = f"{prefix}/opt/libomp"
            candidates.append(
                OpenMPFlags([*flags, f"-I{libomp}/include"], [f"-L{libomp}/lib", "-lomp"])
            )
    return candidates


class BuildKernels(build_ext):
    """Compile in parallel, with OpenMP if the compiler supports it."""

    openmp: OpenMPFlags | None = None

    def run(self) -> None:
        generate_c_files(self.extensions)
        for extension in self.extensions:
            Path(self.get_ext_fullpath(extension.name)).parent.mkdir(
                parents=True, exist_ok=True
            )
        self.parallel = os.process_cpu_count()
        super().run()
        if self.openmp and self.openmp.runtime_path:
            directory = Path(self.get_ext_fullpath(CPU_MODULE)).parent
            shutil.copy(self.openmp.runtime_path, directory)

    def build_extensions(self) -> None:
        is_msvc = self.compiler.compiler_type == "msvc"
        candidates = [self.use_clang_cl()] if is_msvc else list_unix_openmp_flags()
        self.openmp = next(filter(self.can_link_openmp, candidates), None)
        if self.openmp:
            for extension in self.extensions:
                extension.extra_compile_args += self.openmp.compile_flags
                extension.extra_link_args += self.openmp.link_flags
        else:
            warnings.warn("OpenMP is unavailable: disen will use one thread.", stacklevel=1)
        super().build_extensions()

    def use_clang_cl(self) -> OpenMPFlags:
        """Replace cl.exe, which has no vector extensions, and return the OpenMP flags."""
        default_directory = Path(os.environ["PROGRAMFILES"], "LLVM", "bin")
        clang = shutil.which("clang-cl") or shutil.which("clang-cl", path=default_directory)
        if clang is None:
            raise SystemExit("Compiling disen on Windows needs LLVM's clang-cl on PATH.")
        self.compiler.initialize()
        self.compiler.cc = clang
        self.compiler.compile_options.remove("/GL")
        for extension in self.extensions:
            extension.extra_compile_args = [
                f"/clang:{flag}" for flag in extension.extra_compile_args
            ]
        llvm = Path(clang).parents[1]
        # Python does not search PATH for the libraries that a module depends on.
        return OpenMPFlags(
            ["/clang:-fopenmp"], [str(llvm / "lib/libomp.lib")], llvm / "bin/libomp.dll"
        )

    def can_link_openmp(self, flags: OpenMPFlags) -> bool:
        with tempfile.TemporaryDirectory() as directory:
            source = Path(directory, "probe.c")
            source.write_text(OPENMP_PROBE)
            try:
                objects = self.compiler.compile(
                    [str(source)], directory, extra_postargs=flags.compile_flags
                )
                self.compiler.link_shared_object(
                    objects, "probe.so", directory, extra_postargs=flags.link_flags
                )
            except CCompilerError:
                return False
        return True


# Cython's worker processes import this file.
if __name__ == "__main__":
    setup(ext_modules=make_extensions(), cmdclass={"build_ext": BuildKernels})
