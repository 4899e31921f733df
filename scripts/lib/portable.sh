# shellcheck shell=bash
# The portable tarball: the program with every library but glibc, built against glibc 2.28.
# For scripts/package, which sets $work, $version and $tarball.
# shellcheck disable=SC2154

# Libraries look for their own settings and plugins below this, so it must be a place that only root
# can write to. Nothing needs to be there.
PORTABLE_PREFIX=/usr/lib/ckptfs

# The environment is relocated, so it cannot be added to: each list of packages has its own.
need_portable_toolchain() (
    local list=$ROOT/scripts/lib/portable-packages.txt folder packages
    folder=$DEV_CACHE/portable-$(sha256sum <"$list" | cut -c1-12)
    mkdir -p "$DEV_CACHE"
    exec 9>"$DEV_CACHE/portable.lock"
    flock 9
    if [[ ! -e $folder/installed ]]; then
        say "Installing from conda-forge into $folder: the portable toolchain"
        mapfile -t packages < <(grep -v '^#' "$list")
        rm -rf "$folder"
        micromamba create -y -q -p "$folder" --relocate-prefix "$PORTABLE_PREFIX" \
            --override-channels -c conda-forge "${packages[@]}" >&2 || exit
        sed -i "s|$PORTABLE_PREFIX|$folder|g" "$folder"/lib/pkgconfig/*.pc
        touch "$folder/installed"
    fi
    echo "$folder"
)

# bundle TOOLCHAIN TOP FILE: copies the libraries that FILE needs, and theirs, with their licences.
bundle() {
    local name record package
    for name in $("$1/bin/patchelf" --print-needed "$3"); do
        [[ -e $1/lib/$name && ! -e $2/lib/$name ]] || continue
        cp -L "$1/lib/$name" "$2/lib/$name"
        strip --strip-debug "$2/lib/$name"
        record=$(grep -lF "\"lib/$name\"" "$1"/conda-meta/*.json | head -1)
        package=$(sed -n 's/^ *"extracted_package_dir": "\(.*\)",$/\1/p' "$record")
        mkdir -p "$2/share/doc/ckptfs/libraries/${package##*/}"
        for part in licenses about.json; do
            [[ ! -e $package/info/$part ]] ||
                cp -r "$package/info/$part" "$2/share/doc/ckptfs/libraries/${package##*/}/"
        done
        bundle "$1" "$2" "$2/lib/$name"
    done
}

# Sets $portable to the tarball's path.
make_portable() {
    local tools name=ckptfs-$version-linux-x86_64 source=$work/portable-source top
    tools=$(need_portable_toolchain)
    top=$work/$name
    unpack "$source"
    build_in "$source" --prefix=/ "CC=$tools/bin/x86_64-conda-linux-gnu-gcc" \
        "PKG_CONFIG_LIBDIR=$tools/lib/pkgconfig" PKG_CONFIG_PATH= \
        "CFLAGS=${CFLAGS--O2 -fstack-protector-strong -D_FORTIFY_SOURCE=2}" \
        "LDFLAGS=-Wl,-z,relro,-z,now,-rpath,$tools/lib"
    make -s -C "$source/build" install-strip DESTDIR="$top" >&2
    rm -r "${top:?}/lib/systemd"
    bundle "$tools" "$top" "$top/bin/ckptfs"
    # An RPATH wins over LD_LIBRARY_PATH, which on a training node leads to other versions.
    # shellcheck disable=SC2016
    "$tools/bin/patchelf" --force-rpath --set-rpath '$ORIGIN/../lib' "$top/bin/ckptfs"
    portable=$ROOT/dist/$name.tar.gz
    tar -czf "$portable" -C "$work" --owner=0 --group=0 --numeric-owner "$name"
}
