#include "tensor/deferred.h"

#include <criterion/criterion.h>

#define SIZE 8

/* Fails the read that completes it, as a zip member with a wrong checksum does. */
typedef struct {
    Blob base;
    uint64_t given;
} Damaged;

static bool damaged_read(Blob *self, void *buf, size_t len, G_GNUC_UNUSED uint64_t offset,
                         GError **error)
{
    memset(buf, 0, len);
    ((Damaged *)self)->given += len;
    return ((Damaged *)self)->given < SIZE || fail(error, CKPT_ERROR_FORMAT, "damaged");
}

static Blob *open_damaged(G_GNUC_UNUSED const void *key, void *opened)
{
    static const BlobOps ops = {.read = damaged_read};
    ++*(int *)opened;
    return blob_new(sizeof(Damaged), &ops, SIZE, "damaged", NULL);
}

Test(deferred, damage_shows_although_the_blob_was_closed_between_its_parts)
{
    int *opened = g_new0(int, 1);
    g_autoptr(DeferredSet) set = deferred_set_new(open_damaged, opened, g_free, 1);
    g_autoptr(Blob) whole = blob_zeros(SIZE);
    g_autoptr(Blob) one = deferred_new(set, NULL, SIZE, whole);
    g_autoptr(Blob) other = deferred_new(set, NULL, SIZE, whole);
    char buf[SIZE];
    cr_assert_eq(*opened, 0);
    cr_assert(blob_read(one, buf, SIZE / 2, 0, NULL));
    cr_assert(blob_read(other, buf, 1, 0, NULL));
    cr_assert_not(blob_read(one, buf, SIZE / 2, SIZE / 2, NULL));
    cr_assert_eq(*opened, 3);
    blob_prefetch(other, 1, 0);
    cr_assert_not(blob_read(one, buf, 1, 0, NULL));
    cr_assert_eq(*opened, 4);
}
