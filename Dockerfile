# PostgreSQL with fastnotify preloaded, or with "--target extension" the extension's files alone.
ARG PG_MAJOR=18
ARG DEBIAN=trixie

FROM postgres:${PG_MAJOR}-${DEBIAN} AS build
RUN apt-get update && apt-get install -y --no-install-recommends \
    gcc make libc6-dev libkrb5-dev libssl-dev "postgresql-server-dev-$PG_MAJOR"
COPY . /src/
RUN make -C /src clean && make -C /src -j "$(nproc)" install DESTDIR=/out

# The layout of CloudNativePG's image volumes.
FROM scratch AS extension
ARG PG_MAJOR
COPY --from=build /out/usr/lib/postgresql/${PG_MAJOR}/lib/ /lib/
COPY --from=build /out/usr/share/postgresql/${PG_MAJOR}/extension/ /share/extension/
COPY LICENSE /licenses/fastnotify/

FROM postgres:${PG_MAJOR}-${DEBIAN} AS server
COPY --from=build /out/usr/ /usr/
RUN echo "shared_preload_libraries = 'fastnotify'" \
    >>"/usr/share/postgresql/$PG_MAJOR/postgresql.conf.sample"
