# shellcheck shell=bash
# What the scripts share: installing what is missing, and building. Messages go to stderr.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
DEV_CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/ckptfs-dev
DEV_ENV=$DEV_CACHE/env
JOBS=$(nproc)

# CI has its own folder, so that objects built without -Werror are never taken for clean ones.
BUILD=$ROOT/build
CONFIGURE_FLAGS=()
if [[ ${CI:-} == true ]]; then
    BUILD=$ROOT/build-ci
    CONFIGURE_FLAGS=(--enable-werror)
fi
SANITIZED=$BUILD-sanitize

export AWS_EC2_METADATA_DISABLED=true

say() {
    printf '==> %s\n' "$*" >&2
}

die() {
    printf '%s: %s\n' "${0##*/}" "$*" >&2
    exit 1
}

as_root() {
    if ((EUID == 0)); then
        "$@"
    elif command -v sudo >/dev/null; then
        sudo "$@"
    else
        die "there is no sudo; run this as root, then try again: $*"
    fi
}

# need_debian PACKAGE...
need_debian() {
    if ! command -v dpkg-query >/dev/null; then
        say "This is not Debian or Ubuntu; assuming that the equivalents are installed: $*"
        return
    fi
    local package missing=()
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    say "Installing with apt-get: ${missing[*]}"
    as_root apt-get update -qq >&2 || say "apt-get update failed; trying the lists at hand"
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

need_build_packages() {
    need_debian gcc libc6-dev make autoconf automake pkgconf fuse3 libfuse3-dev libglib2.0-dev \
        libcurl4-openssl-dev libarchive-dev libjson-c-dev libyaml-dev libexpat1-dev libxxhash-dev \
        zlib1g-dev liblzma-dev libdeflate-dev
}

find_conda() {
    command -v micromamba || command -v mamba || command -v conda ||
        die "MinIO and PyTorch come from conda-forge: put micromamba, mamba or conda on PATH" \
            "(https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html)"
}

# need_conda FOLDER PACKAGE...
# Creates the environment, or adds what it lacks. It is never recreated: another checkout may use it.
need_conda() (
    mkdir -p "$DEV_CACHE"
    exec 9>"$1.lock"
    flock 9
    local spec conda missing=() action=(create)
    for spec in "${@:2}"; do
        compgen -G "$1/conda-meta/${spec%%[=<>]*}-[0-9]*.json" >/dev/null || missing+=("$spec")
    done
    ((${#missing[@]})) || exit 0
    conda=$(find_conda)
    [[ ! -d $1/conda-meta ]] || action=(install --freeze-installed)
    say "Installing from conda-forge into $1: ${missing[*]}"
    "$conda" "${action[@]}" -y -q -p "$1" --override-channels -c conda-forge "${missing[@]}" >&2
)

need_conda_env() {
    local packages
    mapfile -t packages < <(grep -v '^#' "$ROOT/scripts/lib/conda-packages.txt")
    need_conda "$DEV_ENV" "${packages[@]}"
}

# need_pypi LIST FOLDER
need_pypi() (
    local list=$ROOT/scripts/lib/$1 folder=$2
    exec 9>"$DEV_CACHE/env.lock"
    flock 9
    cmp -s "$list" "$folder/installed.txt" && exit 0
    say "Installing from PyPI into $folder: $1"
    rm -rf "$folder"
    DS_ACCELERATOR=cpu "$DEV_ENV/bin/python" -m pip install -q --root-user-action=ignore \
        --no-deps --no-build-isolation --target "$folder" -r "$list" >&2
    cp "$list" "$folder/installed.txt"
)

# DeepSpeed gets a folder of its own: once it can be imported, the other trainers spend seconds on it.
need_pypi_packages() {
    need_pypi pypi-packages.txt "$DEV_ENV/pypi"
}

# Exports CKPTFS_FRAMEWORKS, the folder from which JAX, Keras and Ultralytics can be imported.
need_frameworks() {
    export CKPTFS_FRAMEWORKS=$DEV_CACHE/frameworks
    need_pypi frameworks-packages.txt "$CKPTFS_FRAMEWORKS"
}

# configure_in FOLDER [CONFIGURE-ARGUMENT...]
# Configures again when Criterion has been installed since, or the unit tests would be left out.
configure_in() {
    local folder=$1
    shift
    if [[ -f $folder/Makefile && -x $ROOT/configure ]]; then
        grep -q '^CRITERION_LIBS = .' "$folder/Makefile" && return
        pkg-config --exists criterion || return 0
    fi
    say "Configuring in $folder"
    [[ -x $ROOT/configure ]] || autoreconf -i "$ROOT" >&2
    mkdir -p "$folder"
    (cd "$folder" && ../configure -q "${CONFIGURE_FLAGS[@]}" "$@") >&2
}

# make_in FOLDER TARGET...
make_in() {
    say "Building ${*:2} in $1"
    make -s -C "$1" -j"$JOBS" V=0 "${@:2}" >&2
}

# Configures the one build that the sanitized tests and the fuzz targets share.
need_sanitized() {
    local sanitizers=address,undefined,fuzzer-no-link
    need_debian clang libclang-rt-dev llvm libcriterion-dev
    grep -qs "$sanitizers" "$SANITIZED/Makefile" || rm -rf "$SANITIZED"
    configure_in "$SANITIZED" CC=clang \
        CFLAGS="-O1 -g -fno-omit-frame-pointer -fsanitize=$sanitizers -fno-sanitize-recover=all"
    export UBSAN_OPTIONS=print_stacktrace=1 G_SLICE=always-malloc G_DEBUG=gc-friendly
}

# Exports CKPTFS, the program to run: the one that it already names, or else a fresh build.
need_program() {
    if [[ -z ${CKPTFS:-} ]]; then
        configure_in "$BUILD"
        make_in "$BUILD" ckptfs
        CKPTFS=$BUILD/ckptfs
    fi
    CKPTFS=$(realpath "$(command -v "$CKPTFS")")
    export CKPTFS
}

# Runs the environment's Python with bench/ and the packages in tests/ importable.
dev_python() {
    PYTHONPATH=$ROOT/tests:$ROOT "$DEV_ENV/bin/python" "$@"
}

free_port() {
    dev_python -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])'
}

# With which the loopback stores encrypt, when they are asked to.
export KMS_KEY_NAME=loopback KMS_KEY=MDAwMDAwMDAwMDAwMDAwMDAwMDAwMDAwMDAwMDAwMDA=

# Prints the folder with the jars that scripts/lib/hadoop/$1/pom.xml names, fetching them if need be.
hadoop_jars() (
    local pom=$ROOT/scripts/lib/hadoop/$1/pom.xml jars
    jars=$DEV_CACHE/hadoop-$1-$(sha256sum <"$pom" | cut -c1-12)
    mkdir -p "$DEV_CACHE"
    exec 9>"$DEV_CACHE/hadoop.lock"
    flock 9
    command -v javac >/dev/null || need_debian default-jdk-headless
    if [[ ! -d $jars ]]; then
        command -v mvn >/dev/null || need_debian maven
        say "Fetching Hadoop with Maven into $jars"
        mvn -B -q -f "$pom" org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies \
            -DoutputDirectory="$jars.part" >&2 || die "Maven could not fetch Hadoop"
        mv "$jars.part" "$jars"
    fi
    echo "$jars"
)

# exec_hadoop POM-FOLDER WORK-FOLDER JAVA-ARGUMENT...
# Replaces the shell with a JVM that is small and starts quickly. Hadoop finds files of
# settings, such as ssl-server.xml, in the work folder.
exec_hadoop() {
    local jars
    jars=$(hadoop_jars "$1")
    LC_ALL=C.UTF-8 exec java -Xmx768m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:-UsePerfData \
        --add-opens java.base/java.lang=ALL-UNNAMED -cp "$2:$jars/*" \
        -Djava.net.preferIPv4Stack=true -Djava.io.tmpdir="$2" -Dhadoop.log.dir="$2" \
        -Dlog4j.configuration="file:$ROOT/scripts/lib/hadoop/log4j.properties" "${@:3}"
}
