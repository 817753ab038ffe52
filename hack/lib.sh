# shellcheck shell=bash
# Sourced by the scripts in this folder. It answers --help for them.

unset CDPATH
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

die() {
  echo "hack/${0##*/}: $*" >&2
  exit 1
}

# Prints the calling script's opening comment, and exits.
usage() {
  sed -n '1d; /^#/!q; s/^# \{0,1\}//p' "$0" >&2
  exit 2
}
if [[ ${1:-} == -h || ${1:-} == --help ]]; then
  (usage) 2>&1 || exit 0
fi

# Cargo resolves a relative target folder against the working directory, which the scripts change.
if [[ ${CARGO_TARGET_DIR:-/} != /* ]]; then export CARGO_TARGET_DIR=$PWD/$CARGO_TARGET_DIR; fi

# build_berth [CARGO-FLAG]...: builds the binary and prints its path, wherever cargo is set to put it.
build_berth() {
  command -v cargo >/dev/null || die "cargo is not on PATH; install Rust first"
  (cd "$root" && cargo build --locked --bin berth --message-format json-render-diagnostics "$@") |
    sed -n 's/.*"executable":"\([^"]*\)".*/\1/p'
}

# Sets up for a program that starts control planes of its own.
prepare_clusters() {
  KUBEBUILDER_ASSETS=$("$root/hack/tools" test)
  export KUBEBUILDER_ASSETS

  # Ctrl-C gives the program no chance to remove its clusters' folders.
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  export TMPDIR=$scratch
}
