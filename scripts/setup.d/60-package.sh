# shellcheck shell=bash
# What the packages are tested with, pgaudit to run beside, and the releases to upgrade from.

apt_install pgxnclient unzip mmdebstrap lintian postgresql-15-pgaudit

declare -A commit_of=(
	[1.0]=4ce02e6af97a1fbe7b8922802669e26a836940cc
	[1.1]=12efe9199030c814cfcba81e1b2ac3ff97df7eaf
)
git=(git -c safe.directory="$ROOT")

for version in "${!commit_of[@]}"; do
	release=$FASTNOTIFY_TOOLS/releases/$version
	[[ ! -d $release ]] || continue
	if ! "${git[@]}" cat-file -e "${commit_of[$version]}^{commit}" 2>/dev/null; then
		echo "The upgrade from $version is left out: it needs a clone with the whole history." >&2
		continue
	fi
	mkdir -p "$release.new"
	"${git[@]}" archive "${commit_of[$version]}" | tar -x -C "$release.new"
	mv "$release.new" "$release"
done
