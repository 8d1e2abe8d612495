# Builds the stress checker, a libpq client.  See stress.h.

CFLAGS ?= -Wall -Wextra
LIBPQ ?= $(shell pkg-config --cflags --libs libpq)
SOURCES := $(wildcard *.c)

fastnotify_stress: $(SOURCES) stress.h
	$(CC) -O2 -g $(CFLAGS) -pthread -o $@ $(SOURCES) $(LIBPQ)

.PHONY: clean
clean:
	rm -f fastnotify_stress
