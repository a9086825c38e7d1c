# Installs what the other scripts need. They source this file from the root of the checkout.

# Programs that the system does not provide go here. Another user's folder is neither trusted nor writable.
if [ -z "${WAKELINE_TOOLS:-}" ]; then
    WAKELINE_TOOLS=${TMPDIR:-/tmp}/wakeline-tools
    [ ! -e "$WAKELINE_TOOLS" ] || [ -O "$WAKELINE_TOOLS" ] || WAKELINE_TOOLS+=-$(id -u)
fi
export WAKELINE_TOOLS
# Root's servers run as another user, who must be able to read the programs.
umask 022
mkdir -p "$WAKELINE_TOOLS"

say() { printf '==> %s\n' "$*" >&2; }
die() { printf 'error: %s\n' "$*" >&2; exit 1; }
has() { command -v "$1" >/dev/null; }

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"
    elif has sudo && [ -t 0 ]; then sudo "$@"
    elif has sudo; then sudo -n "$@"
    else return 1
    fi
}

# system_install DEBIAN_PACKAGES [FEDORA_PACKAGES [HOMEBREW_PACKAGES]]
# shellcheck disable=SC2086 # Each argument is a list.
system_install() {
    say "installing $1"
    if has apt-get; then
        [ -n "${apt_is_fresh:-}" ] || as_root apt-get update -qq || return
        apt_is_fresh=1
        as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $1 >/dev/null
    elif has dnf; then as_root dnf install -y -q ${2:-$1}
    elif has brew; then brew install -q ${3:-$1}
    else return 1
    fi
}

# conda_install FOLDER PACKAGE...: installs from conda-forge into $WAKELINE_TOOLS/FOLDER, once.
conda_install() {
    local prefix=$WAKELINE_TOOLS/$1
    shift
    [ ! -s "$prefix/conda-meta/history" ] || return 0
    has micromamba || return
    say "installing $* in $prefix"
    micromamba create -y -q -p "$prefix" --override-channels -c conda-forge "$@" >/dev/null
}

# python_install PACKAGE...: installs into a virtual environment, and puts that on PATH.
python_install() {
    local venv=$WAKELINE_TOOLS/python
    if [ ! -x "$venv/bin/pip" ]; then
        python3 -c 'import ensurepip' 2>/dev/null || system_install python3-venv python3 python ||
            die "install Python 3 with its venv module, and run this again"
        python3 -m venv "$venv"
    fi
    "$venv/bin/pip" install -q --disable-pip-version-check "$@"
    export PATH=$venv/bin:$PATH
}

need_build_tools() {
    has cargo || die "install Rust 1.95 or later (https://rustup.rs), and run this again"
    { has cc && has make; } || system_install build-essential "gcc gcc-c++ make" ||
        die "install a C compiler and make, and run this again"
    # Only Linux takes its TLS from OpenSSL.
    if [ "$(uname)" = Linux ] && [ -z "${OPENSSL_DIR:-}" ] && ! pkg-config --exists openssl 2>/dev/null; then
        system_install "pkg-config libssl-dev" "pkgconf-pkg-config openssl-devel" && return
        conda_install openssl openssl || die "install pkg-config and OpenSSL's headers (libssl-dev), and run this again"
        export OPENSSL_DIR=$WAKELINE_TOOLS/openssl
        export RUSTFLAGS="${RUSTFLAGS:-} -C link-arg=-Wl,-rpath,$OPENSSL_DIR/lib"
    fi
}

# has_postgres [MAJOR]: whether a server of that version, or of any from 14 on, is where the sandbox looks.
has_postgres() {
    local control
    for control in "$WAKELINE_TOOLS"/postgres*/bin/pg_ctl "$(pg_config --bindir 2>/dev/null)/pg_ctl" "$(command -v pg_ctl)" \
        /usr/lib/postgresql/*/bin/pg_ctl /usr/pgsql*/bin/pg_ctl {/opt/homebrew,/usr/local}/opt/postgresql*/bin/pg_ctl; do
        [[ $("$control" --version 2>/dev/null) =~ \)\ (${1:-1[4-9]|[2-9][0-9]}) ]] && return
    done
    return 1
}

need_any_postgres() {
    has_postgres || conda_install postgres18 postgresql=18 || system_install postgresql postgresql-server postgresql@18 ||
        die "install micromamba, or a PostgreSQL server of version 14 or later, and run this again"
}
