"""The install script's ASAN step, against a signed repository on disk that is laid out like AMD's."""

import hashlib
import os
import re
import shutil
import subprocess
from email.utils import formatdate

import pytest
from support import laneprobe

RUNTIME = {
    "rocm-core-asan": "librocm-core",
    "comgr-asan": "libamd_comgr",
    "hsa-rocr-asan": "libhsa-runtime64",
    "hip-runtime-amd-asan": "libamdhip64",
}
PROGRAM = """#include <stdio.h>
#include <stdlib.h>
const char *build(void);
int main(int count, char **words) {
    volatile char *leaked = malloc(1);
    puts(build());
    leaked[count - 1] = 1;
}
"""


def run(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True, **options).stdout


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def build_library(path, name):
    source = f'const char *build(void) {{ return "{name}"; }}'
    run("gcc", "-shared", "-Wl,-soname,libamdhip64.so.7", "-xc", "-", "-o", path, input=source)


def snapshot(folder):
    """Each file's content, or each link's target."""
    paths = [path for path in folder.rglob("*") if path.is_symlink() or path.is_file()]
    return {str(p.relative_to(folder)): os.readlink(p) if p.is_symlink() else p.read_bytes() for p in paths}


class Publisher:
    def __init__(self, folder):
        self.folder = folder
        (folder / "gnupg").mkdir(mode=0o700)
        self.key, self.other_key = map(self.new_key, ("Trusted", "Other"))

    def gpg(self, *words):
        return run("gpg", "--homedir", self.folder / "gnupg", "--batch", "--yes", "--passphrase", "", *words)

    def new_key(self, name):
        self.gpg("--quick-generate-key", name, "ed25519", "sign")
        return re.search(r"^fpr:+(\w+)", self.gpg("--with-colons", "--list-keys", name), re.M)[1]

    def package(self, name, library, pool):
        tree, version = self.folder / name, "7.2.0.70200-43~22.04"
        control = f"Package: {name}\nVersion: {version}\nArchitecture: amd64\nMaintainer: Test\nDescription: Test\n"
        control += "Depends: rocm-llvm\n"
        write(tree / "DEBIAN/control", control)
        rocm = tree / "opt/rocm-7.2.0"
        write(rocm / ".info/version", "not the base's")
        write(rocm / f"lib/{library}.so.7", "not the base's")
        write(rocm / f"lib/asan/{library}.so.7", name)
        (rocm / f"lib/asan/{library}.so").symlink_to(f"{library}.so.7")
        if library == "libamdhip64":
            build_library(rocm / "lib/asan/libamdhip64.so.7", "instrumented")
        path = pool / f"{name}_{version}_amd64.deb"
        run("dpkg-deb", "-Znone", "--nocheck", "--build", tree, path)
        data = path.read_bytes()
        return f"{control}Filename: pool/{path.name}\nSize: {len(data)}\nSHA256: {hashlib.sha256(data).hexdigest()}\n"

    def publish(self, top):
        (pool := top / "7.2/pool").mkdir(parents=True)
        packages = {**RUNTIME, "rocblas-asan": "librocblas"}
        index = "\n".join(self.package(name, library, pool) for name, library in packages.items())
        write(top / "7.2/dists/jammy/main/binary-amd64/Packages", index)
        write(
            top / "7.2/dists/jammy/Release",
            f"Codename: jammy\nComponents: main\nArchitectures: amd64\nDate: {formatdate(1e9, usegmt=True)}\n"
            f"SHA256:\n {hashlib.sha256(index.encode()).hexdigest()} {len(index)} main/binary-amd64/Packages\n",
        )
        self.sign(top, self.key)
        write(top / "key", self.gpg("--armor", "--export", self.key))

    def sign(self, top, key):
        release = top / "7.2/dists/jammy/Release"
        self.gpg("--local-user", key, "--clearsign", "--output", release.with_name("InRelease"), release)


@pytest.fixture(scope="module")
def publisher(tmp_path_factory):
    publisher = Publisher(folder := tmp_path_factory.mktemp("amd"))
    try:
        publisher.publish(folder / "repository")
        done = laneprobe("container", "definition", "--apptainer", "--asan", "--context", folder / "setup")
        publisher.definition = done.stdout
        yield publisher
    finally:
        run("gpgconf", "--homedir", folder / "gnupg", "--kill", "gpg-agent")


class Base:
    """As much of a ROCm image as the step reads."""

    def __init__(self, folder, publisher):
        self.folder, self.key = folder, publisher.key
        self.repository, self.prefix, self.rocm = folder / "repository", folder / "laneprobe", folder / "rocm"
        shutil.copytree(publisher.folder / "repository", self.repository)
        shutil.copytree(publisher.folder / "setup", self.prefix / "setup")
        write(folder / "rocm-7.2.0/.info/version", "7.2.0-43\n")
        self.rocm.symlink_to("rocm-7.2.0")
        write(self.rocm / "lib/libamdhip64.so.7", "custom")
        self.script(self.rocm / "llvm/bin/clang", "gcc -print-file-name=libasan.so")
        self.script(folder / "bin/dpkg-query", "echo installed 7.2.0.70200-43~24.04")
        # Some bases switch the checks off.
        lax = ["Acquire::AllowInsecureRepositories", "APT::Get::AllowUnauthenticated"]
        write(folder / "apt.conf", "".join(f'{name} "true";\n' for name in lax))

    def script(self, path, line):
        write(path, f"#!/bin/sh\n{line}\n")
        path.chmod(0o755)

    def layer(self, *packages):
        self.before = snapshot(self.rocm)
        sources = [self.repository.as_uri(), (self.repository / "key").as_uri(), self.key]
        variables = {
            "PATH": f"{self.folder}/bin:{os.environ['PATH']}",
            "ROCM_PATH": str(self.rocm),
            "APT_CONFIG": str(self.folder / "apt.conf"),
        }
        command = ["bash", self.prefix / "setup/install.sh", "asan", *sources, *packages]
        return subprocess.run(command, env=variables, capture_output=True, text=True)

    def added(self):
        after = snapshot(self.rocm)
        assert self.before.items() <= after.items()
        return sorted(after.keys() - self.before.keys())

    def refuses(self, cause, *packages):
        done = self.layer(*packages)
        assert done.returncode == 1 and cause in done.stderr.splitlines()[-1], done.stdout + done.stderr
        assert self.added() == []
        return done.stdout + done.stderr


@pytest.fixture
def base(tmp_path, publisher):
    return Base(tmp_path, publisher)


def test_signed_libraries_are_added_and_nothing_else_changes(base):
    done = base.layer()
    assert (done.returncode, done.stderr) == (0, "")
    assert base.added() == sorted(f"lib/asan/{name}.so{end}" for name in RUNTIME.values() for end in ("", ".7"))
    assert base.rocm.is_symlink() and os.readlink(base.rocm / "lib/asan/libamdhip64.so") == "libamdhip64.so.7"
    assert set(re.findall(r"\b(\w+):/", done.stdout)) == {"file"}


def test_the_environment_loads_them_and_an_overflow_fails(base, publisher):
    stock = base.rocm / "lib/libamdhip64.so.7"
    build_library(stock, "stock")
    run("gcc", "-fsanitize=address", "-xc", "-", "-xnone", stock, "-o", base.folder / "app", input=PROGRAM)
    assert base.layer().returncode == 0
    exports = "\n".join(re.findall("export .*", publisher.definition)).replace("/opt/laneprobe", str(base.prefix))

    def inside(command):
        own = {"LD_LIBRARY_PATH": str(stock.parent), "LD_PRELOAD": "libm.so.6", "ROCM_PATH": str(base.rocm)}
        script = f"{exports}\n{command}"
        return subprocess.run(["sh", "-c", script], cwd=base.folder, env=own, capture_output=True, text=True)

    clean, faulty = inside("./app && echo $HSA_XNACK $LD_PRELOAD"), inside("./app overflow")
    assert clean.stdout == f"instrumented\n1 {base.prefix}/libclang_rt.asan.so:libm.so.6\n", clean.stderr
    assert faulty.returncode == 1 and "heap-buffer-overflow" in faulty.stderr


def test_a_base_keeps_its_own_asan_libraries(base):
    write(base.rocm / "lib/asan/libamdhip64.so", "custom")
    write(base.rocm / "lib/asan/librocblas.so", "custom")
    assert base.layer().returncode == 0 and base.added() == []
    assert base.layer("rocblas-asan").returncode == 0 and base.added() == ["lib/asan/librocblas.so.7"]


def test_a_custom_build_of_the_release_gets_a_warning(base):
    base.script(base.folder / "bin/dpkg-query", "exit 1")
    done = base.layer()
    assert done.returncode == 0 and "is not build 7.2.0.70200-43" in done.stderr


def test_an_unsigned_repository_is_refused(base):
    (base.repository / "7.2/dists/jammy/InRelease").unlink()
    assert "is not signed" in base.refuses("not signed by the trusted key")


def test_another_key_is_refused_though_the_key_file_holds_it(base, publisher):
    publisher.sign(base.repository, publisher.other_key)
    write(base.repository / "key", publisher.gpg("--armor", "--export"))
    assert publisher.other_key[-16:] in base.refuses("not signed by the trusted key")
    write(base.repository / "key", publisher.gpg("--armor", "--export", publisher.other_key))
    base.refuses(f"not the key with the fingerprint {publisher.key}")


@pytest.mark.parametrize(
    ("pattern", "old", "cause"),
    [
        ("7.2/pool/hip-runtime*", b"instrumented", "differs from the signed index"),
        ("7.2/dists/jammy/main/*/Packages", b"rocm-llvm", "not signed by the trusted key"),
    ],
)
def test_a_changed_package_or_index_is_refused(base, pattern, old, cause):
    (path,) = base.repository.glob(pattern)
    path.write_bytes(path.read_bytes().replace(old, old.upper()))
    assert "Hash Sum mismatch" in base.refuses(cause)


def test_libraries_of_another_release_are_refused(base):
    write(base.rocm / ".info/version", "7.0.2\n")
    base.refuses("repository/7.0.2 is out of reach")
    (base.repository / "7.2").rename(base.repository / "7.0.2")
    base.refuses("the base has ROCm 7.0.2, but the ASAN packages are those of 7.2.0")


def test_what_is_missing_is_named(base):
    base.refuses("lacks one of none-asan", "none-asan")
    (base.repository / "key").unlink()
    base.refuses("try --network host")
    base.script(base.rocm / "llvm/bin/clang", 'echo "${1#*=}"')
    base.refuses("needs ROCm's clang and its ASAN runtime")
    (base.rocm / ".info/version").unlink()
    base.refuses("--asan needs a base with ROCm")
