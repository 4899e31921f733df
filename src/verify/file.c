#include "verify/file.h"

#include "archive/decompressed_blob.h"
#include "base/path.h"
#include "base/text.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/sidecar.h"
#include "format/reader.h"
#include "verify/tensors.h"
#include "verify/zip_sums.h"

typedef struct {
    const Subject *subject;
    Blob *tracked;
    const FileFormat *named; /* What the suffix says, or NULL. */
    uint8_t head[MAGIC_SIZE];
} Examined;

bool verify_bytes(const Subject *subject, Blob *tracked)
{
    g_autoptr(GError) error = NULL;
    return tracked_finish(tracked, &error) || finding_add_error(subject, NULL, error);
}

static bool is_text(const Examined *file)
{
    for (size_t i = 0; i < MIN(file->tracked->size, sizeof file->head); i++)
        if (file->head[i] < ' ' && !g_ascii_isspace(file->head[i]) && file->head[i] != '\033')
            return false;
    return true;
}

/* Whether it holds no tensors, so that there is nothing to understand. */
static bool is_side_file(const Examined *file)
{
    static Pattern binary = {.source = "\\.(?:png|jpe?g|gif|pdf|mp4|wav|wandb|metadata)$|tfevents|("
                                       "?:tokenizer|spiece|bpe)[^/]*\\.model$"};
    uint64_t size = file->tracked->size;
    /* What macOS puts beside each file that it copies. */
    if (g_str_has_prefix(path_base_name(file->subject->path), "._"))
        return true;
    if (!file->named || file->named == &file_formats[FORMAT_KERAS_PARTS])
        return !file->subject->item &&
               (is_text(file) || pattern_matches(&binary, path_base_name(file->tracked->name)));
    /* Such as a counter that a trainer keeps under a suffix of torch's. */
    return size > 0 && size < MIN_FILE_SIZE && g_ascii_isdigit(*file->head) && is_text(file);
}

/* Other JSON files may be logs, with an object on each line. */
static bool is_loaded_json(const Examined *file)
{
    static Pattern loaded = {
        .source =
            "^(?!\\._)(?:.*config|tokenizer|vocab|trainer_state|.*\\.index|.*\\.weights)\\.json$"};
    return file->tracked->size <= SIDECAR_LIMIT &&
           pattern_matches(&loaded, path_base_name(file->tracked->name));
}

static bool check_compressed(const Examined *file, Codec codec, GError **error)
{
    Cache *cache = file->subject->verification->cache;
    g_autoptr(DecodePass) pass = decode_pass_new(file->tracked, codec, cache);
    for (size_t len = 1; len > 0;)
        if (!decode_pass_next(pass, &(const void *){NULL}, &len, error))
            return false;
    g_autoptr(Blob) decoded = decoded_new(file->tracked, codec, decode_pass_position(pass), cache);
    uint8_t head[CODEC_MAGIC_SIZE] = {0};
    if (!blob_read(decoded, head, MIN(decoded->size, sizeof head), 0, error))
        return false;
    if (codec_detect(head))
        return fail(error, CKPT_ERROR_UNSUPPORTED, "%s: is compressed twice", file->tracked->name);
    verify_file(file->subject, decoded, TRACK_PART);
    return true;
}

/* Whether a parser's complaint means damage, and not that the file is something else. */
static bool is_damage(const Examined *file, const FileFormat *format, const GError *failure)
{
    if (file->subject->item || (file->named && !file->named->is_ambiguous))
        return true;
    if (error_is(failure, CKPT_ERROR_INCOMPLETE))
        return torch_zip_detect(file->head) || (file->named && (format || !file->tracked->size));
    return format == &file_formats[FORMAT_SAFETENSORS] ||
           format == &file_formats[FORMAT_TORCH_LEGACY] ||
           (torch_zip_detect(file->head) && torch_zip_check(file->tracked, NULL));
}

static bool check_content(const Examined *file, GError **error)
{
    Codec codec = codec_detect(file->head);
    if (codec && (file->subject->item || file->named == &file_formats[FORMAT_COMPRESSED]))
        return check_compressed(file, codec, error);
    if (is_loaded_json(file))
        return sidecar_check_json(file->tracked, error);
    if (is_side_file(file))
        return true;
    g_autoptr(GError) failure = NULL;
    const FileFormat *format = file_format_detect(file->tracked, &failure);
    g_autoptr(State) state = format ? format->open(file->tracked, &failure) : NULL;
    if (state) {
        verify_tensors(file->subject, state, file->tracked);
        return true;
    }
    bool is_complaint =
        error_is(failure, CKPT_ERROR_FORMAT) || error_is(failure, CKPT_ERROR_INCOMPLETE);
    if (!is_complaint || is_damage(file, format, failure))
        return error_propagate(error, &failure);
    return fail(error, CKPT_ERROR_UNSUPPORTED, "%s: is in no format that ckptfs reads",
                file->tracked->name);
}

void verify_file(const Subject *subject, Blob *blob, Tracking tracking)
{
    g_autoptr(Blob) tracked = tracked_new(blob, subject->address, tracking, subject->verification);
    Examined file = {subject, tracked, file_format_of(subject->address), .head = {0}};
    g_autoptr(GError) error = NULL, no_zip = NULL;
    if (!blob_read(blob, file.head, MIN(blob->size, sizeof file.head), 0, &error)) {
        finding_add_error(subject, NULL, error);
        return;
    }
    /* A zip whose start was overwritten is still known by its end. */
    bool is_zip = torch_zip_detect(file.head);
    g_autoptr(ZipSums) sums = is_zip || (file.named && !safetensors_detect(file.head))
                                  ? zip_sums_new(blob, tracked, &no_zip)
                                  : NULL;
    if (no_zip && (is_zip || !error_is_permanent(no_zip)))
        finding_add_error(subject, NULL, no_zip);
    else if (!check_content(&file, &error))
        finding_add_error(subject, NULL, error);
    if (verify_bytes(subject, tracked) && sums)
        zip_sums_report(sums, subject);
}
