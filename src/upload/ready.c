#include "upload/ready.h"

#include "archive/archive.h"
#include "base/path.h"
#include "checkpoint/name.h"
#include "upload/local/writes.h"
#include "upload/send/upload.h"

/* A time this far ahead comes from a clock that is wrong, or was. */
#define FAR_FUTURE G_TIME_SPAN_MINUTE
/* For a folder whose format does not tell whether its save is over. */
#define LONG_QUIET G_TIME_SPAN_MINUTE

void readiness_clear(Readiness *readiness)
{
    g_clear_pointer(&readiness->files, g_ptr_array_unref);
    g_clear_error(&readiness->obstacle);
}

/* By ctime, which a copy cannot set back, and which holding the file sets too. */
static gint64 age_of(const UploadFile *file)
{
    gint64 age = g_get_real_time() - upload_file_ctime(file) / 1000;
    return age < -FAR_FUTURE ? G_MAXINT64 : age;
}

bool ready_check_file(const UploadFile *file, GError **error)
{
    const char *name = path_base_name(file->path);
    const FileFormat *format = file_format_of(name);
    if (!format || *name == '.')
        return true;
    g_autoptr(GError) failure = NULL;
    g_autoptr(Blob) blob = upload_file_open(file, &failure);
    Content content = {CONTENT_UNKNOWN};
    if (blob && archive_detect(blob, &content, &failure)) {
        /* Under a suffix that other things have too, only a file that opens like one is judged. */
        if (format->is_ambiguous && content.kind == CONTENT_UNKNOWN && blob->size > 0)
            return true;
        if (content.kind == CONTENT_TAR && content.codec != CODEC_NONE)
            return true;
        file_check(blob, content.kind == CONTENT_TAR ? &file_formats[FORMAT_TAR] : format,
                   &failure);
    }
    return error_is(failure, CKPT_ERROR_INCOMPLETE) ? error_propagate(error, &failure)
                                                    : error_ignore_permanent(error, &failure);
}

typedef struct {
    const UploadContext *context;
    const UploadUnit *held, *local;
    gint64 quiet;
    Readiness *readiness;
    gint64 youngest;        /* The least age of any file. */
    const UploadFile *open; /* One that is open for writing, or NULL. */
    bool replaces;          /* An earlier save of it has been uploaded. */
    GError *mix;            /* Why its files are not one save. */
    GError *flaw;           /* Why it is incomplete. */
} Assessment;

static bool assess_file(Assessment *assessment, const UploadFile *file, GError **error)
{
    const UploadContext *context = assessment->context;
    if (!upload_packs(context, assessment->held) && !needs_upload(context, file))
        return true;
    g_auto(JournalEntry) entry = journal_get(context->journal, file->path);
    assessment->replaces |= entry.version != NULL;
    assessment->youngest = MIN(assessment->youngest, age_of(file));
    if (upload_is_open(context, file)) {
        assessment->open = file;
        return true;
    }
    g_autoptr(GError) failure = NULL;
    if (age_of(file) >= assessment->quiet && ready_check_file(file, &failure))
        g_ptr_array_add(assessment->readiness->files, (void *)file);
    if (error_is_permanent(failure) && !assessment->flaw)
        assessment->flaw = g_steal_pointer(&failure);
    return error_ignore_permanent(error, &failure);
}

/* No tool takes an optimizer or a shard for the checkpoint, so those need not wait for the rest. */
static void keep_early(const Assessment *assessment)
{
    GPtrArray *files = assessment->readiness->files;
    bool none = assessment->replaces || upload_packs(assessment->context, assessment->held) ||
                assessment->held->kind != UNIT_FOLDER || assessment->flaw;
    for (guint i = files->len; i-- > 0;) {
        FileRole role = file_role(path_base_name(((const UploadFile *)files->pdata[i])->path));
        if (none || (role != FILE_OPTIMIZER && role != FILE_SHARD))
            g_ptr_array_remove_index(files, i);
    }
}

/* Whether a folder is to wait, since it may only be the start of a checkpoint. */
static bool may_be_a_start(const Assessment *assessment, const JournalEntry *name)
{
    if (assessment->held->kind != UNIT_FOLDER || assessment->quiet < QUIET ||
        assessment->youngest >= LONG_QUIET || name->has_arrived ||
        ((name->save_time || (name->seen && *name->seen)) && !name->was_emptied))
        return false;
    FormatVerdict verdict;
    g_autofree char *reason = NULL;
    return whole_judge_local(assessment->context, assessment->held, &verdict, &reason, NULL) &&
           verdict == FORMATS_CANNOT_TELL;
}

/* All of its files go, but for those of an earlier save that other nodes now write. */
static void take_all(Assessment *assessment, const JournalEntry *name, bool is_part)
{
    const UploadUnit *held = assessment->held;
    GPtrArray *files = assessment->readiness->files;
    g_ptr_array_set_size(files, 0);
    for (guint i = 0; i < held->files->len; i++)
        if (!is_part || !writes_is_old(assessment->context, held, name, unit_file(held, i)))
            g_ptr_array_add(files, held->files->pdata[i]);
}

static void check_folder(Assessment *assessment, bool *is_part)
{
    const UploadUnit *local = assessment->local;
    if (!writes_check_one_save(assessment->context, assessment->held, is_part, &assessment->mix) &&
        *is_part && !upload_packs(assessment->context, assessment->held))
        g_clear_error(&assessment->mix);
    if (!assessment->mix && local && local->stray && file_is_state(local->stray))
        g_set_error(&assessment->mix, CKPT_ERROR, CKPT_ERROR_INCOMPLETE, STRAY_LINK, local->stray);
}

static void find_obstacle(Assessment *assessment, const char *unfinished)
{
    const UploadContext *context = assessment->context;
    GError **obstacle = &assessment->readiness->obstacle;
    double idle = (double)assessment->youngest / G_TIME_SPAN_SECOND;
    bool is_active =
        assessment->open || local_layer_is_open(context->local, assessment->held->path);
    if (is_active && idle >= context->target->policy.timeout)
        g_set_error(obstacle, CKPT_ERROR, CKPT_ERROR_LIMIT,
                    "%s: is still open for writing; let its writer close it",
                    assessment->open ? assessment->open->path : assessment->held->path);
    else if (is_active || assessment->youngest < QUIET)
        return;
    else if (unfinished)
        g_set_error(obstacle, CKPT_ERROR, CKPT_ERROR_INCOMPLETE,
                    "%s: is incomplete, as %s shows; let the save finish, or remove that file",
                    assessment->held->path, unfinished);
    else if (assessment->mix && !assessment->flaw)
        *obstacle = g_error_copy(assessment->mix);
    else if (assessment->flaw)
        g_set_error(obstacle, CKPT_ERROR, CKPT_ERROR_INCOMPLETE, "%s: is incomplete: %s",
                    assessment->held->path, assessment->flaw->message);
}

bool readiness_assess(const UploadContext *context, const UploadUnit *held, const UploadUnit *local,
                      gint64 quiet, Readiness *readiness, GError **error)
{
    *readiness = (Readiness){.files = g_ptr_array_new()};
    Assessment assessment = {context, held, local, quiet, readiness, .youngest = G_MAXINT64};
    bool ok = true;
    for (guint i = 0; ok && i < held->files->len; i++)
        ok = assess_file(&assessment, unit_file(held, i), error);
    const char *unfinished = (local ? local : held)->unfinished;
    bool is_still = !assessment.open && assessment.youngest >= quiet && !unfinished;
    g_auto(JournalEntry) name = journal_get(context->journal, held->path);
    bool is_part = false;
    if (held->kind == UNIT_FOLDER)
        check_folder(&assessment, &is_part);
    readiness->is_all = ok && is_still && !assessment.flaw && !assessment.mix &&
                        !(local && may_be_a_start(&assessment, &name));
    if (readiness->is_all) {
        take_all(&assessment, &name, is_part);
    } else {
        assessment.replaces |= assessment.mix || name.was_emptied;
        keep_early(&assessment);
        find_obstacle(&assessment, unfinished);
    }
    g_clear_error(&assessment.mix);
    g_clear_error(&assessment.flaw);
    return ok;
}
