# With "make -f", the sources are beside the Makefile.
SOURCE_DIR := $(dir $(firstword $(MAKEFILE_LIST)))
sources = $(sort $(patsubst $(SOURCE_DIR)%,%,$(wildcard $(SOURCE_DIR)$(1))))

EXTENSION = fastnotify
DATA = $(call sources,fastnotify--*.sql) fastnotify_backout.sql
PGFILEDESC = "fastnotify - LISTEN/NOTIFY that scales"

MODULE_big = fastnotify
OBJS = $(patsubst %.c,%.o,$(call sources,src/*.c) $(call sources,src/*/*.c))
PG_CPPFLAGS = -I$(SOURCE_DIR)src
SHLIB_LINK = $(filter -lssl -lcrypto,$(LIBS))

REGRESS = $(basename $(notdir $(call sources,sql/*.sql)))
ISOLATION = $(basename $(notdir $(call sources,specs/*.spec)))
REGRESS_PREP = require-preload

# No bitcode: JIT would inline our functions, and from 16 on could not resolve
# the hidden symbols that they use.
override with_llvm = no

PG_CONFIG ?= pg_config
PGXS := $(shell $(PG_CONFIG) --pgxs)
ifeq ($(wildcard $(PGXS)),)
$(error "$(PG_CONFIG)" leads to no PGXS; install the server's development package, or set PG_CONFIG)
endif
include $(PGXS)

# The compiler would say so too, but among many other errors.
ifeq ($(filter 15 16 17 18 19,$(MAJORVERSION)),)
$(error fastnotify supports PostgreSQL 15 to 19, not $(MAJORVERSION); set PG_CONFIG to choose a server)
endif

# Export only what the server looks up, so that no other library can capture a name of
# ours.  From 16 on, PGXS does this itself.
ifeq ($(MAJORVERSION),15)
override CFLAGS += -fvisibility=hidden
override CPPFLAGS += '-DPGDLLEXPORT=__attribute__((visibility("default")))'
endif

# A notification passes some 200 small functions in many files, and after a process switch each
# costs a cache miss.  So they are optimized together, where GCC can do that.  LTO=no turns it off.
LTO_FLAGS = -flto=auto -fno-plt
ifneq ($(LTO),no)
ifeq ($(shell $(CC) -dM -E -x c /dev/null | grep -q __clang__ || \
	{ echo 'int probe;' | $(CC) $(LTO_FLAGS) -Werror -fPIC -shared -x c -o /dev/null - 2>/dev/null && \
	echo yes; }),yes)
override CFLAGS += $(LTO_FLAGS)
endif
endif

$(OBJS): $(call sources,src/*.h) $(call sources,src/*/*.h) | object-directory

object-directory:
	@$(MKDIR_P) $(sort $(dir $(OBJS)))

# Without the library, every test would fail for the same reason.
require-preload:
	@loaded=$$('$(bindir)/psql' -XAt -d postgres \
		-c "SELECT 1 FROM pg_settings WHERE name = 'fastnotify.accelerate'") && \
	if [ -z "$$loaded" ]; then \
		echo 'The tests need a server with fastnotify in shared_preload_libraries.' >&2; \
		exit 1; \
	fi

# The archive for PGXN, made from the last commit.
DIST = $(EXTENSION)-$(shell sed -n 's/^  "version": "\(.*\)",$$/\1/p' $(SOURCE_DIR)META.json)

dist:
	git -C $(SOURCE_DIR) archive --format=zip --prefix=$(DIST)/ -o '$(CURDIR)/$(DIST).zip' HEAD

.PHONY: object-directory require-preload dist
