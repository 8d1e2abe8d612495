MODULES = fastnotify_records
PGFILEDESC = "fastnotify_records - arbitrary records for the reader of a standby"

PG_CONFIG ?= pg_config
PGXS := $(shell $(PG_CONFIG) --pgxs)
include $(PGXS)
