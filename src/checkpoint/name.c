#include "checkpoint/name.h"

#include <math.h>

#define DECIMAL "-?(?:\\d+\\.\\d+(?:e[-+]?\\d+)?|nan|inf)"

#define SET "(?:(?:val|valid|eval|test|dev|train)[-.])?"

/*
 * A key and any number after "=" or ":"; a key and a number with a point; a well-known key and a
 * whole number; or a number with a point alone.
 */
static Pattern metric_pair = {
    .source = "(?|(" SET "[a-z][a-z\\d_@]*)[=:] ?(" DECIMAL "|-?\\d+(?:e[-+]?\\d+)?)|"
              "(" SET "[a-z]+(?:_[a-z]+)*(?:\\d(?=[-_]))?)[-_ ]{0,3}?((?:(?<=[-_ ])-)?\\d+\\.\\d+)|"
              "(?<![a-z])((?:(?:val|valid|eval|test|dev|train)[-_.]?)?(?:acc|accuracy|loss))[-_]?("
              "\\d\\d+)|"
              "(?<=\\d[-_])((?:mean_|avg_)?reward)[-_]?(-?\\d+)|"
              "(?<=\\d[-_])()(" DECIMAL ")|(?<![a-z\\d.])()(\\d+\\.\\d+))(?![a-z\\d])"};

bool name_holds_state(const char *text)
{
    return file_format_of(text) || text_has_suffix(text, ".distcp");
}

static void name_metric_clear(void *data)
{
    g_free(((NameMetric *)data)->name);
}

static Direction direction_of_words(const char *metric)
{
    if (pattern_matches(&not_metric_name, metric))
        return DIRECTION_UNKNOWN;
    if (pattern_matches(&lower_is_better, metric))
        return DIRECTION_MIN;
    return pattern_matches(&higher_is_better, metric) ? DIRECTION_MAX : DIRECTION_UNKNOWN;
}

/* Words may be run together, as in genPPL and valacc. */
Direction name_direction(const char *metric)
{
    static Pattern joint = {.source = "(?-i)(?<=[a-z])(?=[A-Z])|(?i)(?<=^val|^test|^train)(?=acc)"};
    Direction direction = direction_of_words(metric);
    if (direction)
        return direction;
    g_autofree char *apart = g_regex_replace(pattern_regex(&joint), metric, -1, 0, "_", 0, NULL);
    return direction_of_words(apart);
}

/* How much of "best_model_2_val_acc" comes before the metric's own name. */
static int key_start(const char *key)
{
    static Pattern before = {
        .source = "^(?:.*(?:(?<![a-z\\d]|top_|at_)|epoch|ep|step|iter|fold|seed|model|ckpt|"
                  "checkpoint|_e)\\d+_)?"
                  "(?:(?:|.*?_)(?=(?:neg|val|valid|validation|eval|test|dev|train)_.)|"
                  "(?:(?:best|model|checkpoint|ckpt|weights)_)*)(?=.)"};
    g_autoptr(GMatchInfo) match = NULL;
    int end = 0;
    if (g_regex_match(pattern_regex(&before), key, 0, &match))
        g_match_info_fetch_pos(match, 0, NULL, &end);
    return end;
}

GArray *name_metrics(const char *stem)
{
    GArray *metrics = g_array_new(FALSE, FALSE, sizeof(NameMetric));
    g_array_set_clear_func(metrics, name_metric_clear);
    g_autoptr(GMatchInfo) match = NULL;
    g_regex_match(pattern_regex(&metric_pair), stem, 0, &match);
    for (; g_match_info_matches(match); g_match_info_next(match, NULL)) {
        g_autofree char *key = g_match_info_fetch(match, 1);
        g_autofree char *value = g_match_info_fetch(match, 2);
        const char *point = strchr(value, '.');
        int start, end, skipped = key_start(key);
        g_match_info_fetch_pos(match, 0, &start, &end);
        NameMetric metric = {.name = g_strdup(key + skipped),
                             .value = g_ascii_strtod(value, NULL),
                             .rounding =
                                 pow(10, point ? -(double)strspn(point + 1, "0123456789") : 0) / 2,
                             .is_integer = !value[strspn(value, "-0123456789")],
                             .start = (size_t)start + (size_t)skipped,
                             .end = (size_t)end};
        g_array_append_val(metrics, metric);
    }
    return metrics;
}

const NameMetric *name_find_metric(const GArray *metrics, const char *name)
{
    for (guint i = 0; i < metrics->len; i++)
        if (g_ascii_strcasecmp(g_array_index(metrics, NameMetric, i).name, name) == 0)
            return &g_array_index(metrics, NameMetric, i);
    return NULL;
}

static char *without_metrics(const char *stem)
{
    static Pattern counter = {.source = "(?:epoch|step|iter|iteration|ckpt|checkpoint)s?$"};
    if (!strpbrk(stem, "=:."))
        return g_strdup(stem);
    g_autoptr(GArray) pairs = name_metrics(stem);
    GString *rest = g_string_new(stem);
    for (guint i = pairs->len; i-- > 0;) {
        const NameMetric *pair = &g_array_index(pairs, NameMetric, i);
        if (!pattern_matches(&counter, pair->name))
            g_string_erase(rest, (gssize)pair->start, (gssize)(pair->end - pair->start));
    }
    while (rest->len > 0 && strchr("-_ ", rest->str[rest->len - 1]))
        g_string_truncate(rest, rest->len - 1);
    return g_string_free(rest, FALSE);
}

static bool match_step(const GRegex *regex, const char *text, int64_t *step)
{
    g_autoptr(GMatchInfo) match = NULL;
    if (!g_regex_match(regex, text, 0, &match))
        return false;
    g_autofree char *digits = g_match_info_fetch(match, 1);
    return digits && g_ascii_string_to_signed(digits, 10, 0, G_MAXINT64, step, NULL);
}

/* The letters alone, so that "Epoch_3" and "epoch-12" are one series. */
static char *series_of(const char *text)
{
    GString *series = g_string_new(NULL);
    for (; *text; text++)
        if (g_ascii_isdigit(*text) && !g_ascii_isdigit(text[1]))
            g_string_append_c(series, '#');
        else if (!g_ascii_isdigit(*text) && !strchr("-_=:. ", *text))
            g_string_append_c(series, g_ascii_tolower(*text));
    return g_string_free(series, FALSE);
}

static void find_step(Name *name, bool is_folder)
{
    g_autofree char *text = without_metrics(name->stem);
    for (StepName *row = step_names; row->pattern.source; row++) {
        if (row->files_only && (is_folder || pattern_matches(&not_step_name, text)))
            continue;
        if (match_step(pattern_regex(&row->pattern), text, &name->step)) {
            name->unit = row->unit;
            name->low_priority = row->low_priority || pattern_matches(&ema_name, text);
            name->always_checkpoint = is_folder && pattern_matches(&checkpoint_only_name, text);
            name->is_surely_step = name->always_checkpoint;
            name->series = series_of(text);
            return;
        }
    }
}

static void drop_version(char *stem)
{
    char *dash = strrchr(stem, '-');
    if (dash && dash[1] == 'v' && dash[2] && !dash[2 + strspn(dash + 2, "0123456789")])
        *dash = '\0';
}

static Role role_of(const Name *name, bool is_folder, bool has_pattern)
{
    /* Only a few folder names say "checkpoint" without a number: "my_best" may be anything. */
    if (name->step < 0 && is_folder && !name->format && !pattern_matches(&final_name, name->stem))
        return ROLE_NONE;
    if (name->step < 0 && name->format == &file_formats[FORMAT_PICKLE])
        return ROLE_NONE;
    if (name->step < 0 && name->format == &file_formats[FORMAT_NPZ] &&
        !pattern_matches(&final_name, name->stem))
        return ROLE_NONE;
    if (pattern_matches(&last_name, name->stem))
        return ROLE_LAST;
    if (pattern_matches(&best_name, name->stem))
        return ROLE_BEST;
    if (has_pattern)
        return ROLE_NONE;
    return name->step >= 0 ? ROLE_NUMBERED : ROLE_PLAIN;
}

static bool is_part(const char *stem)
{
    return pattern_matches(&optimizer_name, stem) || pattern_matches(&other_state_name, stem) ||
           pattern_matches(&shard_name, stem);
}

void name_parse(const char *text, bool is_folder, const GRegex *pattern, Name *name)
{
    *name = (Name){.step = -1, .format = file_format_of(text)};
    if (!is_folder && !name->format && !pattern)
        return;
    if (*text == '.' || pattern_matches(&temporary_name, text))
        return;
    name->stem = file_stem(text);
    drop_version(name->stem);
    if (pattern && match_step(pattern, text, &name->step)) {
        name->role = ROLE_NUMBERED;
        name->series = g_strdup("");
        return;
    }
    /* NeMo's "-EMA" belongs to the checkpoint that has the rest of its name. */
    if ((!is_folder && !name->format) || is_part(name->stem) ||
        g_str_has_suffix(name->stem, "-EMA"))
        return;
    if (!pattern)
        find_step(name, is_folder);
    name->role = role_of(name, is_folder, pattern != NULL);
}

void name_clear(Name *name)
{
    g_free(name->stem);
    g_free(name->series);
}
