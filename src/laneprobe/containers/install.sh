#!/usr/bin/env bash
# Every step of an image's build, for Docker and Apptainer alike. It runs as root in a Debian or Ubuntu base.
#
#   install.sh toolchain [PIP_ARGUMENT...]                   the arguments install PyTorch
#   install.sh asan REPOSITORY KEY FINGERPRINT [PACKAGE...]  the packages are added to those of the runtime
#   install.sh product WHEEL
set -euo pipefail
shopt -s nullglob

here=$(cd "$(dirname "$0")" && pwd)
prefix=$(dirname "$here")
rocm=${ROCM_PATH:-/opt/rocm}
python=$prefix/venv/bin/python
# Without this, apt changes to a user that a rootless build does not have.
apt=(apt-get --quiet -o APT::Sandbox::User=root)

say() { echo "laneprobe: $*" >&2; }
fail() { say "$@"; exit 1; }
pip_install() { "$python" -m pip install --no-cache-dir --disable-pip-version-check "$@"; }
installed_version() {
    dpkg-query --show --showformat '${db:Status-Status} ${Version}\n' "$@" 2>/dev/null | sed -n 's/^installed //p' || true
}

toolchain() {
    local name missing=()
    for name in ca-certificates cmake curl gcc g++ gpg libc6-dev make python3-dev python3-venv; do
        [ -n "$(installed_version "$name")" ] || missing+=("$name")
    done
    if [ ${#missing[@]} -gt 0 ]; then
        # A custom base may list repositories that are out of reach. What matters is whether the packages come.
        "${apt[@]}" update || true
        DEBIAN_FRONTEND=noninteractive "${apt[@]}" install --yes --no-remove --no-install-recommends "${missing[@]}"
        apt-get clean
        rm -rf /var/lib/apt/lists/*
    fi

    python3 -c 'import sys; sys.exit(sys.version_info < (3, 10))' ||
        fail "the base has $(python3 --version), and laneprobe needs 3.10 or later"
    python3 -m venv "$prefix/venv"
    # The base's packages show through and are never changed, even if its Python is a virtual environment too.
    python3 -c 'import site; [print(f"import site; site.addsitedir({path!r})") for path in site.getsitepackages()]' \
        >"$prefix/base.pth"
    mv "$prefix/base.pth" "$("$python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')"

    # An old pip rejects wheels of PyTorch's index for the spelling of their names.
    pip_install --upgrade pip
    [ $# -eq 0 ] || pip_install "$@"
    pip_install --requirement "$here/requirements.txt"
    # ROCm's Triton has another distribution name, so pip cannot tell that it is there.
    "$python" -c 'import importlib.util as u, sys; sys.exit(not u.find_spec("triton"))' ||
        pip_install --requirement "$here/requirements-triton.txt"
}

asan() {
    local repository=$1 key=$2 fingerprint=$3 release
    shift 3
    release=$(grep -Eos -m1 '^[0-9]+(\.[0-9]+)+' "$rocm/.info/version") ||
        fail "--asan needs a base with ROCm, and this one has no version in $rocm/.info/version"
    link_asan_runtime

    local packages=("$@")
    if [ -e "$rocm/lib/asan/libamdhip64.so" ]; then
        say "the base has ASAN libraries of its own, and keeps them"
    else
        packages+=(rocm-core-asan comgr-asan hsa-rocr-asan hip-runtime-amd-asan)
    fi
    [ ${#packages[@]} -gt 0 ] || return 0

    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    cd "$work"
    fetch_key "$key" "$fingerprint"
    # The folder of release 7.2.0 is 7.2.
    download "$repository/$(sed -E 's/^([0-9]+\.[0-9]+)\.0$/\1/' <<<"$release")" "${packages[@]}"
    check_build "$release"

    # Installing them would pull in the whole ROCm of Ubuntu 22.04, and they hold files of the base's own too.
    local package folder
    for package in ./*.deb; do dpkg-deb --extract "$package" unpacked; done
    mkdir libraries
    for folder in unpacked/opt/rocm*/lib/asan; do cp --archive "$folder/." libraries; done
    [ -e libraries/libamdhip64.so ] || [ -e "$rocm/lib/asan/libamdhip64.so" ] ||
        fail "the ASAN packages hold no lib/asan/libamdhip64.so"
    mkdir -p "$rocm/lib/asan"
    tar --create --directory libraries . | tar --extract --skip-old-files --directory "$rocm/lib/asan"
}

# The runtime's path holds the compiler's version, and an image's variables cannot be computed.
link_asan_runtime() {
    local compiler name path
    for compiler in "$rocm"/{llvm,lib/llvm}/bin/clang; do
        for name in libclang_rt.asan-x86_64.so libclang_rt.asan.so; do
            path=$("$compiler" -print-file-name="$name" 2>/dev/null) || continue
            if [[ $path = /* && -e $path ]]; then
                ln -sf "$path" "$prefix/libclang_rt.asan.so"
                return
            fi
        done
    done
    fail "--asan needs ROCm's clang and its ASAN runtime, and $rocm lacks them: install rocm-llvm in the base"
}

# Only the key with this fingerprint is trusted, whatever else the file holds.
fetch_key() {
    local gpg=(gpg --homedir "$work" --batch --quiet --no-autostart)
    curl --fail --silent --show-error --location --output key "$1" ||
        fail "cannot fetch $1; if builds on this machine have no network, try --network host"
    "${gpg[@]}" --import key 2>/dev/null || fail "$1 is not a key"
    "${gpg[@]}" --export "$2" >trusted.gpg
    [ -s trusted.gpg ] || fail "$1 is not the key with the fingerprint $2"
}

# This apt has its own settings and state: the base's cannot switch its checks off, and stay as they are.
download() {
    local repository=$1
    shift
    mkdir -p etc/{apt.conf.d,preferences.d,sources.list.d} state/lists/partial cache
    touch state/status
    # AMD builds these packages for Ubuntu 22.04 alone.
    echo "deb [arch=amd64 signed-by=$work/trusted.gpg] $repository jammy main" >etc/sources.list
    cat >apt.conf <<EOF
Dir::Etc "$work/etc";
Dir::State "$work/state";
Dir::State::status "$work/state/status";
Dir::Cache "$work/cache";
APT::Architecture "amd64";
APT::Update::Error-Mode "any";
EOF
    APT_CONFIG=$work/apt.conf "${apt[@]}" update || fail "$repository is out of reach, or not signed by the trusted key"
    APT_CONFIG=$work/apt.conf "${apt[@]}" download "$@" ||
        fail "$repository lacks one of $*, or it differs from the signed index"
}

# A version is RELEASE.NUMBER-BUILD~UBUNTU, as in 7.2.0.70200-43~22.04.
check_build() {
    local package theirs ours
    ours=$(installed_version rocm-core "rocm-core$1")
    for package in rocm-core-asan_*.deb; do
        theirs=$(dpkg-deb --field "$package" Version)
        [[ $theirs = "$1".* ]] || fail "the base has ROCm $1, but the ASAN packages are those of $theirs"
        [ "${ours%%~*}" = "${theirs%%~*}" ] ||
            say "warning: the base's ROCm $1 is not build ${theirs%%~*}, which the ASAN libraries come from"
    done
}

product() {
    pip_install --no-index --no-deps --force-reinstall "$here/$1"
    "$prefix/venv/bin/laneprobe" --version
}

command -v apt-get >/dev/null || fail "the base must be Debian or Ubuntu, and this one has no apt-get"
case ${1-} in
toolchain | asan | product) "$@" ;;
*) fail "usage: install.sh toolchain|asan|product [ARGUMENT...]" ;;
esac
