# shellcheck shell=bash
# Finds what is missing by trying it, so copies from outside the package manager count, and installs it with apt.

# need PACKAGE PURPOSE PROBE...: nothing works without it.
need() {
  if ! "${@:3}" >/dev/null 2>&1; then
    missing+=("$1")
    missing_list+=$(printf '\n  %-22s %s' "$1" "$2")
    [ "${optional:-}" = yes ] || missing_needed=yes
  fi
}

# want PACKAGE PURPOSE PROBE...: the build can do without it.
want() { optional=yes need "$1" "$2 (optional)" "${@:3}"; }

find_missing() {
  missing=() missing_list="" missing_needed=no
  "$1"
}

as_root() {
  if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

apt_install() {
  local log apt=(env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 -qq) package available=()
  # One broken source fails the update, though the others may hold all that is needed.
  as_root true || return 1
  as_root "${apt[@]}" update >&2 || true
  for package in "$@"; do
    if apt-cache show "$package" 2>/dev/null | grep '^Filename:' >/dev/null; then available+=("$package"); fi
  done
  [ ${#available[@]} -gt 0 ] || return 1
  log=$(as_root "${apt[@]}" install -y --no-install-recommends "${available[@]}" 2>&1) || {
    echo "$log" >&2
    return 1
  }
}

# install_packages CHECK: CHECK is a function that calls need and want. Sets installed_packages to yes or no.
# shellcheck disable=SC2034
install_packages() {
  installed_packages=no
  [ "${DDP_NO_INSTALL:-0}" = 0 ] || return 0
  find_missing "$1"
  [ ${#missing[@]} -gt 0 ] || return 0
  if command -v apt-get >/dev/null && { [ "$(id -u)" = 0 ] || command -v sudo >/dev/null; }; then
    echo "setup: installing these packages with apt:$missing_list" >&2
    if apt_install "${missing[@]}"; then installed_packages=yes; fi
    find_missing "$1"
    [ ${#missing[@]} -gt 0 ] || return 0
  fi
  echo "setup: these are missing, and could not be installed (the names are Debian's):$missing_list" >&2
  if [ "$missing_needed" = yes ]; then
    echo "Install them with your system's package manager, then run this again." >&2
    exit 1
  fi
}
