#include "checkpoint/undecoded.h"

static const FileFormat undecoded_format = {.name = "compressed archive"};

Checkpoint *checkpoint_open_undecoded(Dir *dir, const Entry *entry, const Name *name,
                                      const RunOptions *options, GError **error)
{
    g_autoptr(Blob) archive = NULL;
    if (!dir_get_undecoded(dir, &archive, error))
        return NULL;
    if (!archive)
        return checkpoint_of_folder(dir, entry, name, options, error);
    Name as_file = *name;
    as_file.format = &undecoded_format;
    return checkpoint_of_file(archive, entry, &as_file, options);
}

bool checkpoint_is_undecoded(const Checkpoint *checkpoint)
{
    return checkpoint->format == &undecoded_format;
}
