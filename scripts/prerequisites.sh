# For ./dev. Each need_ function installs what is missing, or ends with one line that says how to get it.

guest_target=wasm32-wasip2

# Under root the servers run as `nobody`, who cannot enter root's home. tests/src/installation.rs looks here too.
if [ "$EUID" -eq 0 ]; then
    servers=/var/cache/sqlflow
else
    servers=${XDG_CACHE_HOME:-$HOME/.cache}/sqlflow
fi

say() { echo "dev: $*" >&2; }
die() { say "$@"; exit 1; }
have() { command -v "$1" >/dev/null; }

as_root() {
    if [ "$EUID" -eq 0 ]; then
        "$@"
    else
        have sudo && sudo "$@"
    fi
}

apt_install() {
    have apt-get && say "installing $* with apt-get" && as_root apt-get update -qq &&
        as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qqy --no-install-recommends "$@"
}

conda_install() {
    local prefix=$1
    shift
    have micromamba && say "installing $1 from conda-forge into $prefix" &&
        (umask 022 && micromamba create -qy -p "$prefix" --override-channels -c conda-forge "$@")
}

need_rust() {
    have cargo || die "install Rust 1.95 or later: https://rustup.rs"
    have cc || apt_install gcc libc6-dev || die "install a C compiler (on Debian: apt-get install gcc libc6-dev)"
}

# For toolchains that rustup cannot add a target to: compiles the guest's standard library from the
# source of the same Rust release, and puts it with wasi-libc where rustc looks for the target.
build_guest_std() (
    local libdir=$1 libc=/usr/lib/wasm32-wasi rustlib release
    rustlib=$(rustc --print sysroot)/lib/rustlib
    release=$(rustc --version | cut -d' ' -f2)
    local instead="or make 'rustup target add $guest_target' work"
    [ -w "$rustlib" ] || die "run this as the owner of $rustlib, $instead"
    [ -f $libc/libc.a ] || apt_install wasi-libc || die "install Debian's wasi-libc package, $instead"

    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    if [ ! -d "$rustlib/src/rust/library" ]; then
        conda_install "$scratch/source" "rust-src=$release" --no-deps ||
            die "install micromamba (https://mamba.readthedocs.io) to fetch Rust's source, $instead"
        cp -rL "$scratch/source/lib/rustlib/src" "$rustlib/"
    fi

    say "building the standard library for $guest_target"
    cargo new -q --lib --vcs none "$scratch/placeholder"
    # The guests are linked with LTO, which needs bitcode in the standard library.
    RUSTC_BOOTSTRAP=1 RUSTFLAGS=-Cembed-bitcode=yes cargo build -q --release -Zbuild-std=std,panic_abort \
        --manifest-path "$scratch/placeholder/Cargo.toml" --target $guest_target --target-dir "$scratch/built"
    mkdir -p "$libdir/self-contained"
    cp $libc/libc.a $libc/crt1-*.o "$libdir/self-contained/"
    find "$scratch/built/$guest_target/release/deps" -name '*.rlib' ! -name 'libplaceholder-*' -exec cp {} "$libdir/" \;
)

need_guest_target() {
    local libdir
    libdir=$(rustc --print target-libdir --target $guest_target)
    compgen -G "$libdir/libstd-*.rlib" >/dev/null && return
    have rustup && rustup target add $guest_target && return
    build_guest_std "$libdir"
}

# For the web UI, which cargo builds with Vite.
need_node() {
    PATH=$servers/node/bin:$PATH
    have npm && node -e 'const [major, minor] = process.versions.node.split(".");
        process.exit(major * 100 + +minor >= (major == 20 ? 2019 : 2212) ? 0 : 1)' && return
    conda_install "$servers/node" 'nodejs>=22.12' || die "install Node.js 20.19, or 22.12 or later: https://nodejs.org"
    hash -r
}

need_build_tools() {
    need_rust
    need_guest_target
    need_node
}

has_postgres() {
    [ -x "/usr/lib/postgresql/$1/bin/postgres" ] || [ -x "$servers/postgres-$1/bin/postgres" ]
}

# Debian's package creates and starts a system cluster unless it is told not to while it is installed.
apt_install_postgres() {
    local package=postgresql-$1 setting=/etc/postgresql-common/createcluster.d/sqlflow-dev.conf status=0
    have apt-get && as_root apt-get update -qq &&
        apt-cache show "$package" 2>/dev/null | grep '^Filename:' >/dev/null &&
        as_root install -D -m 644 /dev/stdin $setting <<<'create_main_cluster = false' || return
    apt_install "$package" || status=$?
    as_root rm $setting
    return $status
}

need_postgres() {
    has_postgres "$1" || apt_install_postgres "$1" || conda_install "$servers/postgres-$1" "postgresql=$1" ||
        die "PostgreSQL $1 is missing. Install the postgresql-$1 package if your distribution has it," \
            "or install micromamba (https://mamba.readthedocs.io) and run this again"
}

# Debian's server package would start a system service, so only its plugins are taken, beside the core package.
need_mariadb() {
    { [ -x /usr/sbin/mariadbd ] && have mariadb-dump; } || apt_install mariadb-server-core mariadb-client ||
        die "install MariaDB's server and client programs"
    [ -f /usr/lib/mysql/plugin/auth_ed25519.so ] || [ -d "$servers/mariadb" ] || (
        cd "$(mktemp -d)" && trap 'rm -r "$PWD"' EXIT && apt-get download -qq mariadb-server &&
            mkdir -p "$servers" && dpkg-deb -x ./*.deb "$servers/mariadb"
    ) || die "install MariaDB's server plugins"
}

need_mysql() {
    [ -x "$servers/mysql/bin/mysqld" ] || conda_install "$servers/mysql" 'mysql-server>=8.4' mysql-client ||
        die "MySQL is missing. Install micromamba (https://mamba.readthedocs.io) and run this again"
}

need_file_tools() {
    have sqlite3 || apt_install sqlite3 || die "install the sqlite3 program"
    [ -x "$servers/duckdb/bin/duckdb" ] || conda_install "$servers/duckdb" duckdb-cli ||
        die "DuckDB is missing. Install micromamba (https://mamba.readthedocs.io) and run this again"
}

# For the Python connector. They go beside the servers, where the tests look.
need_python_tools() {
    local tools=(componentize-py==0.25.1 mypy==2.5.0 ruff==0.17.8) prefix=$servers/python
    PATH=$prefix/bin:$PATH
    [ "$(cat "$prefix/tools" 2>/dev/null)" = "${tools[*]}" ] && return
    say "installing ${tools[*]} into $prefix"
    python3 -m venv "$prefix" || { apt_install python3-venv && python3 -m venv "$prefix"; } ||
        die "install Python 3.11 or later, with its venv module"
    pip install -q --disable-pip-version-check "${tools[@]}"
    echo "${tools[*]}" >"$prefix/tools"
}

# For the tests of the HTTP API, and of pairing across network namespaces.
need_network_tools() {
    PATH=$PATH:/usr/sbin:/sbin
    have curl || apt_install curl || die "install curl"
    { have ip && have nft; } || apt_install iproute2 nftables ||
        say "iproute2 or nftables is missing, so the tests across network namespaces are skipped"
}

need_component() {
    cargo "$1" --version >/dev/null 2>&1 || { have rustup && rustup component add "$2"; } ||
        die "install $2 (with rustup: rustup component add $2)"
}
