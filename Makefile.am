AM_CPPFLAGS = -include config.h -I$(srcdir)/src -DFUSE_USE_VERSION=312 $(DEPS_CFLAGS) $(FUSE_CFLAGS)
# Contraction would fuse a multiply and an add, and change the last bit of an average.
AM_CFLAGS = -std=gnu11 -pthread -ffp-contract=off $(WARN_CFLAGS)
LDADD = libckptfs.a $(DEPS_LIBS)

# Everything below FUSE and the command line, so that the unit tests can link it.
noinst_LIBRARIES = libckptfs.a
libckptfs_a_SOURCES =

bin_PROGRAMS = ckptfs
ckptfs_SOURCES =
ckptfs_LDADD = $(LDADD) $(FUSE_LIBS)

unit_sources =

# In layer order: a folder uses only those above it, which scripts/lint checks.
include src/base/sources.am
include src/http/sources.am
include src/store/sources.am
include src/cache/sources.am
include src/archive/sources.am
include src/tensor/sources.am
include src/pickle/sources.am
include src/format/sources.am
include src/shards/sources.am
include src/checkpoint/sources.am
include src/run/sources.am
include src/adapter/sources.am
include src/transformers/sources.am
include src/view/sources.am
include src/saves/sources.am
include src/source/sources.am
include src/overlay/sources.am
include src/tree/sources.am
include src/readahead/sources.am
include src/write/sources.am
include src/upload/sources.am
include src/verify/sources.am
include src/control/sources.am
include src/fuse/sources.am
include src/cli/sources.am

include packaging/sources.am
include tests/fuzz/sources.am
include tests/tsan/sources.am
include tests/simulation/sources.am

if HAVE_CRITERION
check_PROGRAMS = unit-tests
unit_tests_SOURCES = $(unit_sources)
unit_tests_CPPFLAGS = $(AM_CPPFLAGS) -I$(srcdir)/tests/unit $(CRITERION_CFLAGS) \
	-DSAMPLES_DIR='"$(abs_srcdir)/tests/samples"'
unit_tests_LDADD = $(LDADD) $(CRITERION_LIBS)
TESTS = unit-tests
endif

EXTRA_DIST = README.md CHANGELOG.md .clang-format .clang-tidy pyproject.toml bench docs packaging scripts \
	tests/cluster tests/fixtures tests/frameworks tests/fuzz tests/load tests/loaders \
	tests/samples tests/support tests/system
