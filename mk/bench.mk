# `make bench` runs every tests/bench/bench_NAME.py; ONLY="NAME..." picks some.
# A benchmark's own programs are added to BENCH_PROGRAMS.

.PHONY: bench bench-programs
bench: packages-test
	+@$(SUBMAKE) bench-programs
	@$(AS_ROOT) env PERFD_BUILD=$(BUILD) BENCH_SCALE=$(BENCH_SCALE) \
		$(PYTHON) -B tests/bench/run.py $(ONLY)

.SECONDEXPANSION:
bench-programs: all $$(BENCH_PROGRAMS)
	@:
