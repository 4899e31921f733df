#include "checkpoint/file_role.h"

#include "checkpoint/conventions.h"

int file_weights_rank(const char *name)
{
    const FileFormat *format = file_format_of(name);
    g_autofree char *stem = file_stem(name);
    for (int i = 0; format && weights_files[i]; i++)
        if (g_ascii_strcasecmp(stem, weights_files[i]) == 0)
            return 3 * i + (format == &file_formats[FORMAT_SAFETENSORS]
                                ? 0
                                : 2 - file_format_is_torch(format));
    return G_MAXINT;
}

FileRole file_role(const char *name)
{
    if (pattern_matches(&temporary_name, name))
        return FILE_TEMPORARY;
    if (g_strv_contains(completion_markers, name) || pattern_matches(&dcp_marker_name, name) ||
        pattern_matches(&done_name, name))
        return FILE_MARKER;
    if (*name == '.')
        return FILE_SIDE;
    if (pattern_matches(&index_name, name))
        return FILE_INDEX;
    const FileFormat *format = file_format_of(name);
    if (!format)
        return text_has_suffix(name, ".distcp")          ? FILE_SHARD
               : pattern_matches(&state_text_name, name) ? FILE_STATE
                                                         : FILE_SIDE;
    g_autofree char *stem = file_stem(name);
    if (pattern_matches(&optimizer_name, stem) || pattern_matches(&optimizer_word, stem))
        return FILE_OPTIMIZER;
    if (pattern_matches(&other_state_name, stem) || pattern_matches(&other_state_word, stem))
        return FILE_STATE;
    if (pattern_matches(&shard_name, stem))
        return FILE_SHARD;
    if (format->is_ambiguous && !file_format_is_torch(format) &&
        file_weights_rank(name) == G_MAXINT &&
        !(format->is_exact && pattern_matches(&array_tree_name, stem)))
        return FILE_SIDE;
    return pattern_matches(&metadata_name, stem) ? FILE_METADATA : FILE_WEIGHTS;
}
