EXTENSION = fastnotify
DATA = fastnotify--1.0.sql
PGFILEDESC = "fastnotify - LISTEN/NOTIFY that scales"

# With "make -f", the sources are beside the Makefile.
SOURCE_DIR := $(dir $(firstword $(MAKEFILE_LIST)))
sources = $(sort $(patsubst $(SOURCE_DIR)%,%,$(wildcard $(SOURCE_DIR)$(1))))

MODULE_big = fastnotify
OBJS = $(patsubst %.c,%.o,$(call sources,src/*.c))
SHLIB_LINK = $(filter -lssl -lcrypto,$(LIBS))

REGRESS = $(basename $(notdir $(call sources,sql/*.sql)))
ISOLATION = $(basename $(notdir $(call sources,specs/*.spec)))

PG_CONFIG ?= pg_config
PGXS := $(shell $(PG_CONFIG) --pgxs)
include $(PGXS)

$(OBJS): $(call sources,src/*.h) | src/

src/:
	$(MKDIR_P) $@
