#include "upload/send/order.h"

#include "base/path.h"
#include "checkpoint/name.h"

/* Whether readers check that the file is not truncated. */
static bool is_checked(const char *name)
{
    const FileFormat *format = file_format_of(name);
    return format && *name != '.' && (!format->is_ambiguous || file_format_is_torch(format));
}

static bool is_part(const char *name)
{
    FileRole role = file_role(name);
    return name_holds_state(name) && role != FILE_SIDE && role != FILE_WEIGHTS &&
           role != FILE_METADATA;
}

static bool is_side(const char *name)
{
    return file_role(name) == FILE_METADATA;
}

static bool is_weights(const char *name)
{
    return is_checked(name) && file_role(name) == FILE_WEIGHTS;
}

static bool any_name(const UploadUnit *unit, bool (*test)(const char *name))
{
    for (guint i = 0; i < unit->files->len; i++)
        if (test(path_base_name(unit_file(unit, i)->path)))
            return true;
    return false;
}

bool order_has_parts(const UploadUnit *unit)
{
    return any_name(unit, is_part);
}

Stage order_stage(const UploadUnit *unit, const UploadFile *member)
{
    const char *name = path_base_name(member->path);
    if (unit->kind != UNIT_FOLDER)
        return STAGE_MODEL;
    /* A run's first checkpoint is not known to lack such a part, so the weights wait for it. */
    if (file_role(name) == FILE_MARKER)
        return is_part(name) && any_name(unit, is_weights) ? STAGE_PART : STAGE_MARKER;
    for (UnsupportedLayout *row = unsupported_layouts; row->name; row++)
        if (pattern_matches(&row->sign, name))
            return STAGE_MODEL;
    if (is_weights(name) || file_role(name) == FILE_INDEX)
        return STAGE_MODEL;
    return is_side(name) ? STAGE_SIDE : STAGE_PART;
}

static int depth(const char *path)
{
    int count = 0;
    for (; *path; path++)
        count += *path == '/';
    return count;
}

/* Of several models, the largest at the top of the folder is the one that readers look for. */
static int compare(const void *a, const void *b, void *stages)
{
    const UploadFile *one = *(UploadFile *const *)a, *other = *(UploadFile *const *)b;
    int stage = GPOINTER_TO_INT(g_hash_table_lookup(stages, one));
    int order = stage - GPOINTER_TO_INT(g_hash_table_lookup(stages, other));
    if (order == 0 && stage == STAGE_MODEL)
        order = depth(other->path) - depth(one->path);
    off_t size = one->status.st_size, other_size = other->status.st_size;
    return order ? order : (size > other_size) - (size < other_size);
}

void order_sort(const UploadUnit *unit, GPtrArray *files)
{
    g_autoptr(GHashTable) stages = g_hash_table_new(NULL, NULL);
    for (guint i = 0; i < files->len; i++)
        g_hash_table_insert(stages, files->pdata[i],
                            GINT_TO_POINTER(order_stage(unit, files->pdata[i])));
    g_ptr_array_sort_with_data(files, compare, stages);
}

const UploadFile *order_guard(const UploadUnit *unit, const GPtrArray *files, guint replaced)
{
    const UploadFile *last = NULL, *marker = NULL;
    guint weights = 0, keystones = 0, sides = 0;
    for (guint i = 0; i < files->len; i++) {
        const UploadFile *member = files->pdata[i];
        const char *name = path_base_name(member->path);
        last = is_checked(name) ? member : last;
        marker = pattern_matches(&dcp_marker_name, name) ? member : marker;
        weights += is_weights(name);
        keystones += file_role(name) == FILE_INDEX;
        sides += is_side(name);
    }
    bool has_rivals = weights > 0 && weights + keystones > 1;
    bool side_may_pass = sides > 0 && weights + sides > 1 && !order_has_parts(unit);
    if (replaced > 1 && marker)
        return marker;
    return has_rivals || side_may_pass || replaced > 1 ? last : NULL;
}
