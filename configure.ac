AC_INIT([ckptfs], [0.1.0])
AC_CONFIG_SRCDIR([src/base/blob.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-pax -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
AC_USE_SYSTEM_EXTENSIONS
AC_SYS_LARGEFILE
: "${ARFLAGS=cr}"
AC_SUBST([ARFLAGS])
AM_PROG_AR
AC_PROG_RANLIB
AM_CONDITIONAL([CROSS_COMPILING], [test "$cross_compiling" = yes])
AC_C_BIGENDIAN([AC_MSG_ERROR([checkpoint formats are little-endian, and ckptfs does not swap bytes])])

PKG_CHECK_MODULES([FUSE], [fuse3 >= 3.14])
PKG_CHECK_MODULES([DEPS], [glib-2.0 >= 2.72 libcurl >= 7.81 libarchive >= 3.6 json-c >= 0.15
                           yaml-0.1 expat libxxhash >= 0.8 zlib liblzma libdeflate])
AC_SEARCH_LIBS([nextafter], [m])

PKG_CHECK_MODULES([CRITERION], [criterion], [have_criterion=yes], [have_criterion=no])
AM_CONDITIONAL([HAVE_CRITERION], [test "$have_criterion" = yes])

AC_ARG_ENABLE([werror],
              [AS_HELP_STRING([--enable-werror], [fail on any -Wall or -Wextra warning])])
AS_IF([test "$enable_werror" = yes], [
    WARN_CFLAGS="-Wall -Wextra -Werror"
    # Clang 14 takes a variable that exists only for its cleanup, as a locker does, for unused.
    # It also objects to {FIRST_ENUM} where gcc sees {0}. The builds with gcc keep both warnings.
    AC_CHECK_DECL([__clang__],
                  [WARN_CFLAGS="$WARN_CFLAGS -Wno-unused-variable -Wno-missing-field-initializers"])
])
AC_SUBST([WARN_CFLAGS])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
