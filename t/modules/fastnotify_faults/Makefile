MODULES = fastnotify_faults
PGFILEDESC = "fastnotify_faults - faults at the steps of a commit or a delivery"

PG_CONFIG ?= pg_config
PGXS := $(shell $(PG_CONFIG) --pgxs)
include $(PGXS)
