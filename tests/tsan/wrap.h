/*
 * Shows ThreadSanitizer what happens inside GLib, which is not instrumented and locks with bare
 * futexes. The linker sends the program's calls of each function that is wrapped here to the
 * wrapper; sources.am takes their names from the objects.
 *
 * A wrapper states only the ordering that GLib promises. A function that lacks one can cause a
 * false report, but cannot hide a race.
 */
#pragma once

#include <glib.h>
#include <sanitizer/tsan_interface.h>

/* Opens the definition of a wrapper, in which REAL(name) is GLib's own function. */
#define WRAP(type, name, ...)                                                                      \
    extern __typeof__(name) real_##name __asm__("__real_" #name);                                  \
    extern __typeof__(name) wrap_##name __asm__("__wrap_" #name);                                  \
    type wrap_##name(__VA_ARGS__)
#define REAL(name) real_##name

void AnnotateIgnoreReadsBegin(const char *file, int line);
void AnnotateIgnoreReadsEnd(const char *file, int line);

/*
 * Runs a statement that touches only GLib's or the wrappers' own data, under a lock that the
 * sanitizer cannot see. Showing it that lock instead would order threads that only share it by
 * chance. The statement must not call back into the program.
 */
#define UNSEEN(statement)                                                                          \
    do {                                                                                           \
        AnnotateIgnoreReadsBegin(__FILE__, __LINE__); /* Writes too, despite its name. */          \
        statement;                                                                                 \
        AnnotateIgnoreReadsEnd(__FILE__, __LINE__);                                                \
    } while (0)
