MODULES = fastnotify_close
PGFILEDESC = "fastnotify_close - makes close() fail for the files of the queue"

PG_CONFIG ?= pg_config
PGXS := $(shell $(PG_CONFIG) --pgxs)
include $(PGXS)
