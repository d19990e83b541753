"""The systems that releases are for, each as it can be run on x86-64 Debian with lavapipe as its driver."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).parents[2]
TOOLS = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "graphrun-build")
COMPILERS = TOOLS / "release"
# What the wheel needs, and ONNX Runtime for its provider.
PYTHON_PACKAGES = ["numpy<2.3", "ml_dtypes", "onnxruntime==1.24.1"]

# Wine 8 lacks this library of Windows 10, from which Rust takes its random numbers.
BCRYPT_PRIMITIVES = """
int __stdcall SystemFunction036(void *, unsigned long);
__declspec(dllexport) int __stdcall ProcessPrng(void *data, unsigned long long bytes) {
    return SystemFunction036(data, (unsigned long)bytes);
}
"""


def call(*command, **options):
    subprocess.run([str(word) for word in command], check=True, **options)


def conda(prefix, *packages, platform="linux-64"):
    if not prefix.exists():
        call("micromamba", "create", "-yq", "-p", prefix, "-c", "conda-forge", "--platform", platform, *packages)
    return prefix


@dataclass
class System:
    name: str
    gcc: str
    # The tag of its wheels.
    platform: str
    python: Path
    # What goes before each of its programs.
    launcher: list = field(default_factory=list)
    environment: dict = field(default_factory=dict)
    exe: str = ""

    def command(self, *words):
        return [str(word) for word in [*self.launcher, *words]]

    def run(self, *words, status=0, cwd=None, **environment):
        """Its standard output and its standard error."""
        environment = os.environ | self.environment | {name: str(value) for name, value in environment.items()}
        done = subprocess.run(
            self.command(*words), env=environment, cwd=cwd, capture_output=True, encoding="utf-8", timeout=300
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout, done.stderr

    def install_wheel(self, folder):
        (wheel,) = (ROOT / "target/dist").glob(f"*{self.platform}.whl")
        older = self.platform.replace("2_28", "2_27"), self.platform.replace("_2_28", "2014")
        platforms = [f"--platform={platform}" for platform in {self.platform, *older}]
        options = ["--quiet", "--only-binary=:all:", "--python-version=3.11", f"--target={folder}", *platforms]
        call(sys.executable, "-m", "pip", "install", *options, wheel, *PYTHON_PACKAGES)


def linux_x86_64():
    """Under the loader of glibc 2.28 itself, with a driver and a Python that are built for one as old."""
    prefix = conda(TOOLS / "old-linux", "python=3.11", "mesa-lavapipe>=26", "libvulkan-loader")
    glibc = COMPILERS / "x86_64-conda-linux-gnu/sysroot/lib64"
    launcher = [glibc / "ld-2.28.so", "--library-path", f"{glibc}:{prefix / 'lib'}"]
    environment = {"VK_DRIVER_FILES": str(prefix / "share/vulkan/icd.d/lvp_icd.x86_64.json")}
    python = prefix / "bin/python3.11"
    return System("linux-x86_64", "x86_64-conda-linux-gnu", "manylinux_2_28_x86_64", python, launcher, environment)


def linux_aarch64():
    """Under qemu, with Debian's own packages for Arm."""
    sysroot, downloads = TOOLS / "arm-linux", TOOLS / "arm-packages"
    if not sysroot.exists():
        for folder in ["lists/partial", "archives/partial"]:
            (downloads / folder).mkdir(parents=True, exist_ok=True)
        settings = ["APT::Architecture=arm64", "APT::Architectures=arm64", "Dir::State::status=/dev/null"]
        settings += [f"Dir::State::Lists={downloads}/lists", f"Dir::Cache={downloads}", "Debug::NoLocking=1"]
        apt = ["apt-get", "-qq", *(f"-o{setting}" for setting in settings)]
        call(*apt, "update")
        call(*apt, "install", "--download-only", "--no-install-recommends", "mesa-vulkan-drivers", "python3")
        for package in (downloads / "archives").glob("*.deb"):
            call("dpkg", "--extract", package, sysroot)
    environment = {"VK_DRIVER_FILES": str(sysroot / "usr/share/vulkan/icd.d/lvp_icd.aarch64.json")}
    launcher, python = ["qemu-aarch64", "-L", sysroot], sysroot / "usr/bin/python3.11"
    return System("linux-aarch64", "aarch64-conda-linux-gnu", "manylinux_2_28_aarch64", python, launcher, environment)


def windows_x86_64():
    """Under Wine, which passes Vulkan on to this machine's driver, and needs a display for that."""
    prefix, gcc = TOOLS / "wine", "x86_64-w64-mingw32"
    environment = {"WINEPREFIX": str(prefix), "WINEDEBUG": "-all", "LC_ALL": "C.UTF-8", "PYTHONUTF8": "1"}
    # Its C library lacks what NumPy needs, so Python uses its own. A crash is not to wait for a debugger.
    environment["WINEDLLOVERRIDES"] = "ucrtbase=n,b;winedbg.exe,mscoree,mshtml=d"
    if not prefix.exists():
        call("wine", "winecfg", "/v", "win10", env=os.environ | environment)
        library = prefix / "drive_c/windows/system32/bcryptprimitives.dll"
        compiler = [COMPILERS / f"bin/{gcc}-gcc", "-shared", "-xc", "-", "-o", library, "-ladvapi32"]
        call(*compiler, input=BCRYPT_PRIMITIVES, text=True)
    python = conda(TOOLS / "windows-python", "python=3.11", platform="win-64") / "python.exe"
    return System("windows-x86_64", gcc, "win_amd64", python, [shutil.which("wine")], environment, ".exe")


SYSTEMS = {"linux-x86_64": linux_x86_64, "linux-aarch64": linux_aarch64, "windows-x86_64": windows_x86_64}
