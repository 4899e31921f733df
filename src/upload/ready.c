#include "upload/ready.h"

#include "archive/archive.h"
#include "base/path.h"
#include "checkpoint/name.h"
#include "upload/send/order.h"

/* A time this far ahead comes from a clock that is wrong, or was. */
#define FAR_FUTURE G_TIME_SPAN_MINUTE

void readiness_clear(Readiness *readiness)
{
    g_clear_pointer(&readiness->files, g_ptr_array_unref);
    g_clear_error(&readiness->obstacle);
}

/* By ctime, which a copy cannot set back, and which holding the file sets too. */
static gint64 age_of(const UploadFile *member)
{
    gint64 age = g_get_real_time() - upload_file_ctime(member) / 1000;
    return age < -FAR_FUTURE ? G_MAXINT64 : age;
}

bool readiness_check_whole(const UploadFile *member, GError **error)
{
    const char *name = path_base_name(member->path);
    const FileFormat *format = file_format_of(name);
    if (!format || *name == '.')
        return true;
    g_autoptr(GError) failure = NULL;
    g_autoptr(Blob) file = upload_file_open(member, &failure);
    Content content = {CONTENT_UNKNOWN};
    if (file && archive_detect(file, &content, &failure)) {
        /* Under a suffix that other things have too, only a file that opens like one is judged. */
        if (format->is_ambiguous && content.kind == CONTENT_UNKNOWN && file->size > 0)
            return true;
        if (content.kind == CONTENT_TAR && content.codec != CODEC_NONE)
            return true;
        file_check(file, content.kind == CONTENT_TAR ? &file_formats[FORMAT_TAR] : format,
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
    GError *flaw;           /* A verdict on it. */
} Assessment;

static bool assess_member(Assessment *assessment, const UploadFile *member, GError **error)
{
    const UploadContext *context = assessment->context;
    if (!depot_packs(context, assessment->held) && !needs_upload(context, member))
        return true;
    g_auto(JournalEntry) record = journal_get(context->journal, member->path);
    assessment->replaces |= record.version != NULL;
    assessment->youngest = MIN(assessment->youngest, age_of(member));
    if (depot_is_written(context, member)) {
        assessment->open = member;
        return true;
    }
    g_autoptr(GError) failure = NULL;
    if (age_of(member) >= assessment->quiet && readiness_check_whole(member, &failure))
        g_ptr_array_add(assessment->readiness->files, (void *)member);
    if (error_is_permanent(failure) && !assessment->flaw)
        assessment->flaw = g_steal_pointer(&failure);
    return error_ignore_permanent(error, &failure);
}

/* The run has a say only while the source has all that is held, and not half of a removal. */
static bool check_packable(Assessment *assessment, GError **error)
{
    const UploadUnit *held = assessment->held, *local = assessment->local;
    bool is_intact = local && unit_equal(held, local);
    g_autoptr(GError) failure = NULL;
    discover_check(&assessment->context->discovery, is_intact ? local : held, is_intact, &failure);
    if (error_is_permanent(failure))
        assessment->flaw = g_steal_pointer(&failure);
    return error_ignore_permanent(error, &failure);
}

static void keep_early(const Assessment *assessment)
{
    GPtrArray *files = assessment->readiness->files;
    bool none = assessment->replaces || depot_packs(assessment->context, assessment->held) ||
                !order_has_parts(assessment->held) || assessment->flaw;
    for (guint i = files->len; i-- > 0;)
        if (none || order_stage(assessment->held, files->pdata[i]) != STAGE_PART)
            g_ptr_array_remove_index(files, i);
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
        ok = assess_member(&assessment, unit_file(held, i), error);
    const char *unfinished = (local ? local : held)->unfinished;
    bool is_still = !assessment.open && assessment.youngest >= quiet && !unfinished;
    if (ok && is_still && !assessment.flaw && depot_packs(context, held))
        ok = check_packable(&assessment, error);
    readiness->is_all = is_still && !assessment.flaw;
    if (!readiness->is_all) {
        keep_early(&assessment);
        find_obstacle(&assessment, unfinished);
    }
    g_clear_error(&assessment.flaw);
    return ok;
}
