/* Recognises archives, first by suffix and then by content. */
#include "archive/archive.h"

#include "archive/tar_read.h"
#include "base/text.h"

size_t archive_stem_length(const char *name)
{
    static const char *const suffixes[] = {".tar",     ".tar.gz",   ".tgz",     ".tar.zst",
                                           ".tzst",    ".tar.zstd", ".tar.xz",  ".txz",
                                           ".tar.bz2", ".tbz2",     ".tar.lz4", ".zip"};
    for (size_t i = 0; i < G_N_ELEMENTS(suffixes); i++) {
        if (!text_has_suffix(name, suffixes[i]))
            continue;
        size_t len = strlen(name) - strlen(suffixes[i]);
        return strspn(name, ".") >= len ? 0 : len; /* No folder can be called "." or "..". */
    }
    return 0;
}

/* A zip that opens with data.pkl or with torch's own padding field, or else a pickle. */
static bool is_torch(const uint8_t head[TAR_BLOCK])
{
    enum { NAME_SIZE_AT = 26, NAME_AT = 30 };
    if (memcmp(head, "PK\3\4", 4) != 0)
        return head[0] == 0x80 && head[1] >= 2 && head[1] <= 5;
    size_t end = NAME_AT + head[NAME_SIZE_AT] + (size_t)head[NAME_SIZE_AT + 1] * 256;
    return end + 2 <= TAR_BLOCK &&
           (!memcmp(head + end - 9, "/data.pkl", 9) || !memcmp(head + end, "FB", 2));
}

bool archive_detect(Blob *file, Content *content, GError **error)
{
    uint8_t head[TAR_BLOCK] = {0};
    if (!blob_read(file, head, MIN(sizeof head, file->size), 0, error))
        return false;
    bool is_zip = !memcmp(head, "PK\3\4", 4) || !memcmp(head, "PK\5\6", 4);
    *content = (Content){.codec = tar_is_header(head) ? CODEC_NONE : codec_detect(head)};
    content->kind = content->codec || tar_is_header(head) ? CONTENT_TAR
                    : is_torch(head)                      ? CONTENT_TORCH
                    : is_zip                              ? CONTENT_ZIP
                                                          : CONTENT_UNKNOWN;
    return true;
}
