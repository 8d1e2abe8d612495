# shellcheck shell=bash
# A stage is a private copy of a PostgreSQL installation with this checkout
# built and installed in it.  There is one for each checkout and installation:
#
#   server/    the installation, at its original path below this directory
#   template/  a data directory fresh from initdb, which tests copy
#   tree/      a copy of the checkout, where everything is built and run
#
# Servers refuse to run as root, and a checkout may be closed to other users.
# So for root the stage belongs to "nobody", who does all the work in it.

# shellcheck source=scripts/lib/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

WORK=${FASTNOTIFY_WORK:-/tmp/fastnotify-$EUID}
TESTER=$EUID:$(id -g)
((EUID != 0)) || TESTER=$(id -u nobody):$(id -g nobody)

# as_tester COMMAND...: run unprivileged, without the stage's lock.
as_tester() {
	if ((EUID == 0)); then
		HOME=$STAGE/home USER=nobody LOGNAME=nobody \
			setpriv --reuid "${TESTER%:*}" --regid "${TESTER#*:}" --clear-groups "$@" 9>&-
	else
		"$@" 9>&-
	fi
}

tester_directory() {
	install -d -o "${TESTER%:*}" -g "${TESTER#*:}" "$@"
}

digest() {
	sha256sum <<<"$*" | cut -c 1-8
}

# open_stage PG: lock the stage until this process ends, bring it up to date,
# and move to its tree.  Sets STAGE, PG_CONFIG and PATH.
open_stage() {
	local original major
	original=$(pg_config_of "$1") ||
		die "no PostgreSQL server with headers found for \"$1\"; try scripts/setup"
	major=$("$original" --version | sed -E 's/^[^0-9]*([0-9]+).*/\1/')

	umask 022
	mkdir -p "$WORK"
	[[ -O $WORK && ! -L $WORK ]] || die "$WORK is not yours; set FASTNOTIFY_WORK"
	STAGE=$WORK/pg$major-$(digest "$ROOT" "$original")
	mkdir -p "$STAGE"
	exec 9>"$STAGE/lock"
	flock 9
	tester_directory "$STAGE/home" "$STAGE/tree"

	PATH=$STAGE/server$("$original" --bindir):$PATH
	export PG_CONFIG=${PATH%%:*}/pg_config
	# No setting of the caller's may lead a client to another server.
	unset PGHOST PGHOSTADDR PGPORT PGUSER PGDATABASE PGSERVICE PGOPTIONS PGDATA
	export LC_ALL=C

	cd "$STAGE/tree" || return
	copy_server "$original"
	rsync -rlp --checksum --delete --chmod=a+rX,u+w --owner --group --chown="$TESTER" \
		--filter=':- .gitignore' "$ROOT/" . >&2
	build_tree
}

copy_server() {
	local original=$1 identity option directory
	identity=$(stat -c '%n %s %Y' "$("$original" --bindir)/postgres" \
		"$("$original" --sharedir)/extension" "$("$original" --pkglibdir)")
	[[ -f $STAGE/copied && $(<"$STAGE/copied") == "$identity" ]] && return

	rm -rf "$STAGE"/{copied,flags,server,template}
	tester_directory "$STAGE/server" "$STAGE/template"
	for option in bindir pkglibdir sharedir includedir includedir-server; do
		directory=$("$original" "--$option")
		rsync -rlptR --copy-unsafe-links --chmod=a+rX,u+w --owner --group --chown="$TESTER" \
			--exclude=bitcode/ --exclude=man/ --exclude=terminfo/ --exclude='*fastnotify*.*' \
			"$directory/" "$STAGE/server"
	done
	relocated || rewrite_prefix "$(dirname "$("$original" --bindir)")"
	relocated || die "$original is not relocatable"
	adapt_server
	as_tester initdb --no-sync -A trust -E UTF8 --locale=C "$STAGE/template" >/dev/null
	echo "$identity" >"$STAGE/copied"
}

relocated() {
	[[ $(as_tester "$PG_CONFIG" --pkglibdir) == "$STAGE"/* ]]
}

# conda writes the prefix over a long placeholder in each program, which defeats
# PostgreSQL's own relocation.  The rest of the placeholder is room to do it again.
rewrite_prefix() {
	# shellcheck disable=SC2016
	OLD=$1 ABOVE=$STAGE/server as_tester perl -0777 -pi -e '
		s{(\Q$ENV{OLD}\E[^\0]*)(\0+)}{
			my ($old, $room) = ($1, length($1) + length($2));
			my $new = $old =~ s/(?=\Q$ENV{OLD}\E)/$ENV{ABOVE}/gr;
			pack "a$room", length($new) < $room ? $new : $old
		}ge' "${PG_CONFIG%/*}"/{pg_config,postgres,initdb}
}

# conda-forge's builds name a compiler that they do not bring, a warning that
# gcc 12 lacks, and a header that glibc has dropped.  Bitcode is not needed.
adapt_server() {
	as_tester sed -i -E -e 's/^CC = .*-conda-.*/CC = gcc/' -e 's/^(with_llvm\s*=).*/\1 no/' \
		-e 's/ -Wmissing-variable-declarations//' \
		"$(dirname "$(as_tester "$PG_CONFIG" --pgxs)")/../Makefile.global"
	echo '#include <locale.h>' |
		as_tester tee "$(as_tester "$PG_CONFIG" --includedir-server)/xlocale.h" >/dev/null
}

# Builds the extension and the test modules.  CFLAGS is added to the server's flags.
build_tree() {
	local makefile flags="-g -Werror ${CFLAGS-}" rebuild=()
	if [[ ! -f $STAGE/flags || $(<"$STAGE/flags") != "$flags LTO=${LTO-}" ]]; then
		rebuild=(--always-make)
		rm -f "$STAGE/flags"
	fi
	for makefile in Makefile t/modules/*/Makefile; do
		[[ -f $makefile ]] || continue
		as_tester make -s -j "$(nproc)" -C "${makefile%Makefile}." "${rebuild[@]}" \
			PG_CONFIG="$PG_CONFIG" COPT="$flags" install >&2
	done
	echo "$flags LTO=${LTO-}" >"$STAGE/flags"
}

# Starts a server that preloads fastnotify and has only a socket in a private
# directory.  Sets PGHOST; the server is removed when this process ends.
start_scratch_server() {
	SCRATCH=$(as_tester mktemp -d /tmp/fastnotify.XXXXXX)
	trap stop_scratch_server EXIT
	export PGHOST=$SCRATCH PGDATABASE=postgres
	as_tester cp -a "$STAGE/template" "$SCRATCH/data"
	as_tester tee -a "$SCRATCH/data/postgresql.conf" >/dev/null <<-CONF
		shared_preload_libraries = 'fastnotify'
		listen_addresses = ''
		unix_socket_directories = '$SCRATCH'
		fsync = off
	CONF
	as_tester rm -f "$STAGE/home/server.log"
	as_tester pg_ctl -s -w -D "$SCRATCH/data" -l "$STAGE/home/server.log" start ||
		die "the server did not start: $(<"$STAGE/home/server.log")"
}

stop_scratch_server() {
	if [[ -f $SCRATCH/data/postmaster.pid ]]; then
		as_tester pg_ctl -s -D "$SCRATCH/data" -m immediate stop
	fi
	as_tester rm -rf "$SCRATCH"
}
