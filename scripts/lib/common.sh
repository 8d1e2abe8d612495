# shellcheck shell=bash disable=SC2034
# Shared by the scripts: where things are, and how packages get installed.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
export FASTNOTIFY_TOOLS=${FASTNOTIFY_TOOLS:-/opt/fastnotify-tools}

# What scripts/stage needs besides a server and its headers.
BUILD_PACKAGES=(gcc make libc6-dev libssl-dev libkrb5-dev rsync)

die() {
	echo "${0##*/}: $*" >&2
	exit 1
}

as_root() {
	if ((EUID == 0)); then
		"$@"
	else
		command -v sudo >/dev/null || die "root or sudo is needed to run: $*"
		sudo "$@"
	fi
}

package_installed() {
	[[ $(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null) == installed ]]
}

apt_get() {
	local output
	output=$(as_root env DEBIAN_FRONTEND=noninteractive \
		apt-get -qq -o DPkg::Lock::Timeout=300 "$@" 2>&1) || die "apt-get $* failed:"$'\n'"$output"
}

# apt_install PACKAGE...: install those that are missing.
apt_install() {
	local package missing=()
	command -v apt-get >/dev/null || die "apt-get was not found; install the equivalents of: $*"
	for package; do
		package_installed "$package" || missing+=("$package")
	done
	((${#missing[@]})) || return 0

	echo "Installing ${missing[*]}" >&2
	apt_get update
	install_quietly "${missing[@]}"
}

# Debian's packages start their services, and the server's package makes a
# cluster and restarts those of its version.  Both are switched off meanwhile.
install_quietly() (
	local policy=/usr/sbin/policy-rc.d
	local clusters=/etc/postgresql-common/createcluster.d/zz-fastnotify.conf
	local temporary=("$clusters")

	[[ -e $policy ]] || temporary+=("$policy")
	trap 'as_root rm -f "${temporary[@]}"' EXIT
	[[ -e $policy ]] || printf '#!/bin/sh\nexit 101\n' | as_root install -m 755 /dev/stdin "$policy"
	echo 'create_main_cluster = false' | as_root install -D -m 644 /dev/stdin "$clusters"
	apt_get install -y --no-install-recommends --no-upgrade "$@"
)

# project_files PATTERN: the checkout's files whose paths match, committed or not.
project_files() {
	local file
	git -C "$ROOT" -c safe.directory="$ROOT" ls-files --cached --others --exclude-standard |
		while read -r file; do
			[[ ! $file =~ $1 || ! -f $ROOT/$file ]] || echo "$file"
		done
}

# pg_config_of PG: the pg_config for a major version, or PG itself if it is a path.
pg_config_of() {
	local path candidates=("$1")
	if [[ $1 =~ ^[0-9]+$ ]]; then
		candidates=("$FASTNOTIFY_TOOLS/pg$1/bin/pg_config" "/usr/lib/postgresql/$1/bin/pg_config")
	fi
	for path in "${candidates[@]}"; do
		if [[ -f $path && -x $path ]] && [[ -x $("$path" --bindir)/postgres ]] &&
			[[ -f $("$path" --includedir-server)/postgres.h ]]; then
			realpath -s "$path"
			return
		fi
	done
	return 1
}
