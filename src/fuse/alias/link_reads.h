/*
 * Tells whether a request came through an alias such as "latest". The kernel follows links by
 * itself and then asks for "000300/x", exactly as if that had been named. So a thread that has just
 * read an alias, and then asks for something in its target, is given ESTALE, on which the kernel
 * walks the path once more: if the alias is read again, it was in the path. The kernel does that
 * once, and only for calls that take a path. Any thread may call any of this.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <sys/types.h>

typedef struct {
    /* Paths of the tree: the alias, what the thread was told, and where it leads for others. */
    char *link, *target, *current;
    char *retried;     /* The name within the target that was given ESTALE, or NULL. */
    bool is_open;      /* That was an open for reading, not a change. */
    bool is_confirmed; /* The link has been read again since. */
    gint64 time;
} LinkRead;

void link_read_free(LinkRead *read);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(LinkRead, link_read_free)

typedef struct LinkReads LinkReads;

LinkReads *link_reads_new(void);
void link_reads_free(LinkReads *reads);

void link_reads_note(LinkReads *reads, pid_t thread, const char *link, const char *target,
                     const char *current);
/* If the thread has come to `link` on its second walk to open a file: a copy of that name. */
char *link_reads_opening(LinkReads *reads, pid_t thread, const char *link);
/* The thread's walk has ended: returns its last read, or NULL, and forgets it. */
LinkRead *link_reads_take(LinkReads *reads, pid_t thread);
void link_reads_forget(LinkReads *reads, pid_t thread);
/* Takes `read` back, because the thread is about to be given ESTALE for `name`. */
void link_reads_retry(LinkReads *reads, pid_t thread, LinkRead *read, const char *name,
                      bool is_open);
