# shellcheck shell=bash
# Fresh Debian roots under $ROOTS, and a stand-in for "docker build" that works in them.

MAJOR=15
SUITE=bookworm

# Makes the root "postgres".  Like the official image, it has a server and no cluster.
# Its clusters will have no TCP port, so that they cannot get in another server's way.
make_base_root() {
	mkdir -p "$ROOTS/postgres/etc/postgresql-common/createcluster.d"
	printf '%s\n' 'create_main_cluster = false' "listen_addresses = ''" \
		>"$ROOTS/postgres/etc/postgresql-common/createcluster.d/test.conf"
	mmdebstrap --mode=root --variant=apt --skip=check/empty --include="postgresql-$MAJOR" \
		--aptopt='APT::Get::Assume-Yes "true"' --aptopt='APT::Install-Recommends "false"' \
		--dpkgopt=force-unsafe-io "$SUITE" "$ROOTS/postgres"
	install -d -m 1777 "$ROOTS/postgres/dev/shm"
	in_root postgres 'install -d -o postgres /run/postgresql'
}

# new_root NAME: a copy of the base root.
new_root() {
	cp -a --reflink=auto "$ROOTS/postgres" "$ROOTS/$1"
}

# in_root NAME COMMANDS: run shell commands there.  Their processes and mounts end with them.
in_root() {
	unshare --mount --pid --ipc --kill-child --root="$ROOTS/$1" --mount-proc \
		env -i HOME=/root DEBIAN_FRONTEND=noninteractive PG_MAJOR="$MAJOR" \
		PATH="/usr/sbin:/usr/bin:/usr/lib/postgresql/$MAJOR/bin" \
		sh -ec "$2" </dev/null
}

# build_dockerfile CONTEXT: make a root for each stage of the Dockerfile in that directory.
# An instruction that is not known here is an error.
build_dockerfile() {
	local instruction rest words stage source
	while read -r instruction rest; do
		[[ $instruction == RUN ]] || rest=${rest//\$\{PG_MAJOR\}/$MAJOR}
		read -ra words <<<"${rest//\$\{DEBIAN\}/$SUITE}"
		case "$instruction ${words[*]}" in
		' ' | '#'* | 'ARG PG_MAJOR'* | 'ARG DEBIAN'*) ;;
		"FROM postgres:$MAJOR-$SUITE AS "*) new_root "${words[2]}" ;;
		'FROM scratch AS '*) mkdir "$ROOTS/${words[2]}" ;;
		'RUN '*) in_root "$stage" "$rest" ;;
		'COPY '*/)
			source=$1
			[[ ${words[0]} != --from=* ]] || source=$ROOTS/${words[0]#--from=}
			rsync -a --mkpath "$source/${words[-2]}" "$ROOTS/$stage${words[-1]}"
			;;
		*) die "cannot follow the Dockerfile's \"$instruction $rest\"" ;;
		esac
		[[ $instruction != FROM ]] || stage=${words[2]}
	done < <(sed -z 's/\\\n//g' "$1/Dockerfile")
}
