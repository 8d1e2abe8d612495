MODULES = fastnotify_clock
PGFILEDESC = "fastnotify_clock - lets a test set the time that a server sees"

PG_CONFIG ?= pg_config
PGXS := $(shell $(PG_CONFIG) --pgxs)
include $(PGXS)
