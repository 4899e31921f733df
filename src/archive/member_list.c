#include "archive/member_list.h"

#define MAX_MEMBERS 250000
#define MAX_NAME_BYTES ((size_t)32 << 20)

#define MEMBER_TYPE "(ayayuuxttba(tt))"
#define SCAN_TYPE "(buta" MEMBER_TYPE ")"

static void member_clear(void *data)
{
    g_clear_pointer(&((Member *)data)->extents, g_array_unref);
}

MemberList *member_list_new(void)
{
    MemberList *list = g_new0(MemberList, 1);
    list->members = g_array_new(FALSE, FALSE, sizeof(Member));
    g_array_set_clear_func(list->members, member_clear);
    list->strings = g_string_chunk_new(1024);
    return list;
}

void member_list_free(MemberList *list)
{
    g_array_unref(list->members);
    g_string_chunk_free(list->strings);
    g_clear_pointer(&list->zip, zip_free);
    g_free(list);
}

bool member_list_add(MemberList *list, const Member *member, const char *archive, GError **error)
{
    Member copy = *member;
    copy.path = g_string_chunk_insert(list->strings, member->path);
    copy.target = g_string_chunk_insert(list->strings, member->target);
    g_array_append_val(list->members, copy);
    list->name_bytes += strlen(copy.path) + strlen(copy.target);
    if (copy.extents)
        list->name_bytes += copy.extents->len * sizeof(Extent);
    if (list->members->len > MAX_MEMBERS || list->name_bytes > MAX_NAME_BYTES)
        return fail(error, CKPT_ERROR_LIMIT,
                    "%s: has more than %d members or %zu MiB of names; read the archive file "
                    "under its own name, or split it",
                    archive, MAX_MEMBERS, MAX_NAME_BYTES >> 20);
    return true;
}

GBytes *member_list_serialize(const MemberList *list)
{
    GVariantBuilder members;
    g_variant_builder_init(&members, G_VARIANT_TYPE("a" MEMBER_TYPE));
    for (guint i = 0; i < list->members->len; i++) {
        const Member *member = &g_array_index(list->members, Member, i);
        const GArray *extents = member->extents;
        GVariant *packed = g_variant_new(
            "(^ay^ayuuxttb@a(tt))", member->path, member->target, member->kind, member->mode,
            member->mtime, member->size, member->offset, extents != NULL,
            g_variant_new_fixed_array(G_VARIANT_TYPE("(tt)"), extents ? extents->data : NULL,
                                      extents ? extents->len : 0, sizeof(Extent)));
        g_variant_get_data(packed); /* Serialising now frees a tree of nine values. */
        g_variant_builder_add_value(&members, packed);
    }
    g_autoptr(GVariant) all = g_variant_ref_sink(
        g_variant_new(SCAN_TYPE, list->whole, list->codec, list->decoded_size, &members));
    return g_variant_get_data_as_bytes(all);
}

MemberList *member_list_deserialize(GBytes *bytes)
{
    g_autoptr(GVariant) all =
        g_variant_ref_sink(g_variant_new_from_bytes(G_VARIANT_TYPE(SCAN_TYPE), bytes, FALSE));
    g_autoptr(GVariantIter) members = NULL;
    gboolean whole, sparse;
    MemberList *list = member_list_new();
    g_variant_get(all, SCAN_TYPE, &whole, &list->codec, &list->decoded_size, &members);
    list->whole = whole;
    Member member;
    GVariant *extents;
    while (g_variant_iter_next(members, "(^&ay^&ayuuxttb@a(tt))", &member.path, &member.target,
                               &member.kind, &member.mode, &member.mtime, &member.size,
                               &member.offset, &sparse, &extents)) {
        gsize count;
        const Extent *stored = g_variant_get_fixed_array(extents, &count, sizeof(Extent));
        member.extents = sparse ? g_array_new(FALSE, FALSE, sizeof(Extent)) : NULL;
        if (sparse)
            g_array_append_vals(member.extents, stored, (guint)count);
        g_variant_unref(extents);
        member_list_add(list, &member, "",
                        NULL); /* It was within the limits when it was serialized. */
    }
    return list;
}
