#include "checkpoint/name_fields.h"

#include "checkpoint/name.h"

#include <math.h>

#define CHECKPOINT_WORDS                                                                           \
    " checkpoint ckpt chkpt chkp ckp snapshot model weights net network pt pth "

/* Each list has a space before and after every word. */
static const struct {
    const char *words;
    FieldKind kind;
} labels[] = {
    {" epoch epochs ep ", FIELD_EPOCH},
    {" step steps globalstep timesteps gs iter iters iteration iterations itr it update updates ba "
     "episode episodes ",
     FIELD_STEP},
    {" batch batches ", FIELD_BATCH},
    {" stage stg phase round cycle level ", FIELD_NUMBER},
    {" date ", FIELD_DATE},
    {" fold seed split trial run job exp cv ", FIELD_FOLD},
    {" rank shard part tp pp mp dp gpu worker node replica ", FIELD_RANK},
    {" v version task sample class bs batchsize size dim hidden layers layer depth width top ",
     FIELD_NAME},
    {" setting ", FIELD_SETTING},
};

static const struct {
    const char *words;
    Payload holds;
    NameFlag flag;
} meanings[] = {
    {" last latest lastest final finish finished lastmodel finalmodel ", .flag = SAYS_LAST},
    {" best bestmodel ", .flag = SAYS_BEST},
    {CHECKPOINT_WORDS, .flag = SAYS_CHECKPOINT},
    {" g netg gnet gen generator actor policy student ", .flag = SAYS_GENERATOR},
    {" e nete ", .flag = SAYS_E},
    {" state dict save saved global training trainer regular current resume recent most full at "
     "of ",
     .flag = 0},
    {" pretrained init initial imagenet teacher ", .holds = HOLDS_INPUT},
    {" avg ave average averaged swa soup ", .holds = HOLDS_AVERAGE},
    {" ema gema emamodel modelema emanet netema ", .holds = HOLDS_EMA},
    {" d netd dnet do dis disc discriminator discriminators critic mpd msd dur ",
     .holds = HOLDS_DISCRIMINATOR},
    {" scheduler sched scaler rng sampler dataloader replay vecnormalize ", .holds = HOLDS_STATE},
    {" opt optim optimizer optimiser optimizers optimizerg optimizerd ", .holds = HOLDS_OPTIMIZER},
    {" tmp temp ", .holds = HOLDS_SCRATCH},
};

/* These may also be part of a model's name, and so count only as its last word. */
static const char closing_last_words[] = " end ended done completed newest recent current ";
static const char closing_scratch_words[] =
    " inprogress progress saving writing uploading staging pending unfinished incomplete partial ";

static const char output_words[] =
    " samples embeddings features feats preds predictions logits outputs activations buffer ";
static const char data_words[] = " val test eval data dataset images samples log logs events ";

static bool is_among(const char *words, const char *word)
{
    size_t len = strlen(word);
    for (const char *at = strstr(words, word); len > 0 && at; at = strstr(at + 1, word))
        if (at[-1] == ' ' && at[len] == ' ')
            return true;
    return false;
}

/*
 * Dates, scores and settings hold digits and separators of their own. Each is first rewritten as
 * a label and one number, or dropped.
 */
static gboolean rewrite_date(const GMatchInfo *match, GString *text, G_GNUC_UNUSED void *unused)
{
    g_string_append(text, " date ");
    for (int group = 1; group < g_match_info_get_match_count(match); group++) {
        g_autofree char *digits = g_match_info_fetch(match, group);
        g_string_append(text, digits);
    }
    g_string_append_c(text, ' ');
    return FALSE;
}

static gboolean rewrite_setting(const GMatchInfo *match, GString *text, G_GNUC_UNUSED void *unused)
{
    g_autofree char *value = g_match_info_fetch(match, 0);
    g_string_append_printf(text, " setting %u ", g_str_hash(value));
    return FALSE;
}

/* In Debian 12, g_double_hash() is 0 for every number below 1. */
static guint hash_number(double number)
{
    char text[G_ASCII_DTOSTR_BUF_SIZE];
    return g_str_hash(g_ascii_dtostr(text, sizeof text, number));
}

static char *rewrite_metrics(const char *stem)
{
    g_autoptr(GArray) pairs = name_metrics(stem);
    GString *text = g_string_new(NULL);
    size_t at = 0;
    for (guint i = 0; i < pairs->len; i++) {
        const NameMetric *pair = &g_array_index(pairs, NameMetric, i);
        bool is_score = name_direction(pair->name) || pattern_matches(&held_out_metric, pair->name);
        if (pair->is_integer && !is_score)
            continue;
        g_string_append_len(text, stem + at, (gssize)(pair->start - at));
        at = pair->end;
        if (pattern_matches(&counter_label, pair->name) && pair->value >= 0 && pair->value < 1e15)
            g_string_append_printf(text, "%s %.0f %.0f ", pair->name, floor(pair->value),
                                   1000 * (pair->value - floor(pair->value)));
        else if (!is_score)
            g_string_append_printf(text, "%s setting %u ", pair->name, hash_number(pair->value));
    }
    return g_string_free(g_string_append(text, stem + at), FALSE);
}

static char *rewrite(const char *stem)
{
    static Pattern date = {
        .source = "(?<!\\d|step|step[-_=]|steps[-_=])(20[1-3]\\d)[-_.]?(0[1-9]|1[0-2])[-_.]?"
                  "(0[1-9]|[12]\\d|3[01])(?:[-_+T ]{1,2}([012]\\d)[-_:.h]([0-5]\\d)"
                  "(?:[-_:.m]([0-5]\\d)(?:\\.(\\d{3})\\d*)?)?)?(?!\\d|[-_]?steps)"};
    static Pattern setting = {.source = "(?<![a-z\\d])(?=\\d*[a-f])(?=[a-f]*\\d)(?!e\\d+b?\\d*(?!["
                                        "a-f\\d]))[a-f\\d]{8,}(?![a-z\\d])|\\d+e-\\d+"};
    static Pattern piece = {.source = "-(\\d+)-of-\\d+$"};
    if (!strpbrk(stem, "0123456789"))
        return rewrite_metrics(stem);
    g_autofree char *dated =
        g_regex_replace_eval(pattern_regex(&date), stem, -1, 0, 0, rewrite_date, NULL, NULL);
    g_autofree char *unscored = rewrite_metrics(dated);
    g_autofree char *set = g_regex_replace_eval(pattern_regex(&setting), unscored, -1, 0, 0,
                                                rewrite_setting, NULL, NULL);
    return g_regex_replace(pattern_regex(&piece), set, -1, 0, " shard \\1", 0, NULL);
}

typedef struct {
    char *word;     /* In lower case; "" for a number, and before and after the name. */
    int64_t number; /* Negative for a word. */
    bool is_glued;  /* No separator comes before it. */
    bool is_label;
} Token;

static void token_clear(void *data)
{
    g_free(((Token *)data)->word);
}

static bool is_letter(char c)
{
    return g_ascii_isalpha(c) || c & 0x80;
}

/* An array of Token, with two empty ones at each end. "netG" is two words, and "10k" a number. */
static GArray *split(const char *text)
{
    GArray *tokens = g_array_new(FALSE, FALSE, sizeof(Token));
    g_array_set_clear_func(tokens, token_clear);
    for (int i = 0; i < 2; i++)
        g_array_append_vals(tokens, &(Token){g_strdup(""), .number = -1}, 1);
    for (const char *at = text, *last_end = NULL; *at;) {
        const char *start = at;
        Token token = {.number = -1, .is_glued = start == last_end};
        if (g_ascii_isdigit(*at) && strspn(at, "0123456789") <= 18) {
            token.number = g_ascii_strtoll(start, (char **)&at, 10);
            if (g_ascii_tolower(*at) == 'k' && !is_letter(at[1]) && token.number < G_MAXINT32) {
                token.number *= 1000;
                at++;
            }
        } else if (g_ascii_isdigit(*at)) {
            at += strspn(at, "0123456789");
        } else {
            while (is_letter(*at) &&
                   !(at > start && g_ascii_islower(at[-1]) && g_ascii_isupper(*at)))
                at++;
        }
        if (at == start) {
            at++;
            continue;
        }
        token.word = g_ascii_strdown(start, token.number < 0 ? at - start : 0);
        g_array_append_val(tokens, token);
        last_end = at;
    }
    for (int i = 0; i < 2; i++)
        g_array_append_vals(tokens, &(Token){g_strdup(""), .number = -1}, 1);
    return tokens;
}

static bool find_label(const Token *token, FieldKind *kind)
{
    for (size_t i = 0; i < G_N_ELEMENTS(labels); i++) {
        if (is_among(labels[i].words, token->word)) {
            *kind = labels[i].kind;
            return true;
        }
    }
    return false;
}

static bool is_unit(const Token *token)
{
    FieldKind kind;
    return find_label(token, &kind) && kind >= FIELD_EPOCH && kind <= FIELD_BATCH;
}

/* As in 3_epochs_500_steps, where the last unit has no number after it. */
static bool units_follow(const Token *first, const Token *end)
{
    for (const Token *token = first; token < end; token++)
        if (is_unit(token) && token[-1].number >= 0 && token[1].number < 0)
            return true;
    return false;
}

/* The letters of e3_s500, i500 and f2. Without an epoch before it, s42 is as likely a seed. */
static bool find_short_label(const Token *number, const NameFields *fields, FieldKind *kind)
{
    bool is_in_word = number[1].is_glued && number[2].number < 0;
    bool is_f_score = *number[-1].word == 'f' &&
                      is_among(" best val valid eval test macro micro ", number[-2].word);
    const char *word = number->is_glued && !is_in_word && !is_f_score ? number[-1].word : "";
    bool has_epoch = name_fields_find(fields, FIELD_EPOCH);
    *kind = *word == 'e'   ? FIELD_EPOCH
            : *word == 'b' ? FIELD_BATCH
            : *word == 'f' ? FIELD_FOLD
                           : FIELD_STEP;
    return is_among(has_epoch ? " s i b f " : " e i f ", word);
}

static FieldKind kind_of(Token *number, bool unit_follows, const NameFields *fields)
{
    FieldKind kind = FIELD_NUMBER;
    bool is_bound = number->is_glued && !number[-1].is_label && find_label(number - 1, &kind);
    if (!is_bound && is_unit(number + 1) && (unit_follows || number[1].is_glued)) {
        number[1].is_label = find_label(number + 1, &kind);
        return kind;
    }
    if (!find_label(number - 1, &kind) && is_among(" fold seed ", number[1].word) &&
        (number[2].number < 0 || (unit_follows && is_unit(number + 3)))) {
        number[1].is_label = true;
        return FIELD_FOLD;
    }
    if (!number[-1].is_label &&
        (find_label(number - 1, &kind) || find_short_label(number, fields, &kind))) {
        number[-1].is_label = true;
        return kind;
    }
    if (number[1].is_glued && !is_unit(number + 1) && number[2].number < 0)
        return FIELD_NAME;
    if (number->number >= 1500000000 && number->number < 2500000000 && number->number % 1000 != 0)
        return FIELD_DATE;
    return FIELD_NUMBER;
}

static void add_word(const Token *token, NameFields *fields, GString *qualifier)
{
    fields->flags |= is_among(data_words, token->word) ? SAYS_DATA : 0;
    fields->flags |= is_among(output_words, token->word) ? SAYS_OUTPUT : 0;
    /* A letter that clings to a part of a name, as in 3d or d512, stands for nothing here. */
    bool clings = strlen(token->word) == 1 &&
                  ((token->is_glued && token[-1].number >= 0) ||
                   (token[1].is_glued && token[1].number >= 0 && fields->count > 1));
    for (size_t i = 0; i < G_N_ELEMENTS(meanings) && !clings; i++) {
        if (is_among(meanings[i].words, token->word)) {
            fields->holds = MAX(fields->holds, meanings[i].holds);
            fields->flags |= meanings[i].flag;
            return;
        }
    }
    if (!is_unit(token))
        g_string_append_printf(qualifier, "%s%s", qualifier->len ? "_" : "", token->word);
}

/* A number that clings to a word is part of a name, unless there is no other to count by. */
static void settle_glued(NameFields *fields, const Token *const *numbers, unsigned count)
{
    unsigned glued = 0, last = 0;
    for (unsigned i = 0; i < count; i++) {
        if (fields->fields[i].kind == FIELD_NUMBER && numbers[i]->is_glued &&
            !numbers[i][-1].is_label) {
            fields->fields[i].kind = FIELD_NAME;
            last = i;
            glued++;
        }
    }
    /* So is a version, as in model_v3. */
    if (count == 1 && g_str_equal(numbers[0][-1].word, "v") && !*numbers[0][1].word &&
        !is_among(" best last latest final ", numbers[0][-2].word)) {
        fields->fields[0].kind = FIELD_NUMBER;
        fields->is_unsure = true;
    }
    if (glued == 0)
        return;
    bool is_named = is_among(CHECKPOINT_WORDS, numbers[last][-1].word);
    if (name_fields_ordering(fields) == 0) {
        fields->fields[last].kind = FIELD_NUMBER;
        fields->is_unsure = !is_named;
    } else if (is_named && !name_fields_find(fields, FIELD_EPOCH) &&
               !name_fields_find(fields, FIELD_STEP)) {
        fields->fields[last].kind = FIELD_NUMBER;
    }
}

/* As min_val_loss and highest_acc_model do; max_loss is no best. */
static bool claims_extreme(const Token *first, const Token *end)
{
    Direction claimed = DIRECTION_UNKNOWN;
    for (const Token *token = first; token < end; token++) {
        if (claimed && name_direction(token->word) == claimed)
            return true;
        claimed = is_among(" min lowest ", token->word)    ? DIRECTION_MIN
                  : is_among(" max highest ", token->word) ? DIRECTION_MAX
                                                           : claimed;
    }
    return false;
}

void name_fields_parse(const char *stem, NameFields *fields)
{
    *fields = (NameFields){0};
    g_autofree char *text = rewrite(stem);
    g_autoptr(GArray) tokens = split(text);
    Token *first = &g_array_index(tokens, Token, 2), *end = first + tokens->len - 4;
    bool unit_follows = units_follow(first, end);
    const Token *numbers[MAX_FIELDS];
    unsigned count = 0;
    for (Token *token = first; token < end && count < MAX_FIELDS; token++) {
        if (token->number < 0)
            continue;
        Field field = {kind_of(token, unit_follows, fields), token->number};
        numbers[count] = token;
        fields->fields[count] = field;
        fields->count = ++count;
    }
    settle_glued(fields, numbers, count);

    GString *shape = g_string_new(NULL), *qualifier = g_string_new(NULL);
    unsigned field = 0;
    for (const Token *token = first; token < end; token++) {
        g_string_append(shape, token->word);
        if (token->number >= 0 && field < fields->count)
            g_string_append_c(shape, (char)('A' + fields->fields[field++].kind));
        else if (token->number >= 0)
            g_string_append_printf(shape, "%" G_GINT64_FORMAT "#", token->number);
        else if (!token->is_label)
            add_word(token, fields, qualifier);
    }
    bool is_numbered = name_fields_ordering(fields) > 0;
    if (!is_numbered && !(fields->flags & SAYS_BEST) && is_among(closing_last_words, end[-1].word))
        fields->flags |= SAYS_LAST;
    if (!is_numbered && claims_extreme(first, end))
        fields->flags |= SAYS_BEST;
    if (is_numbered && is_among(closing_scratch_words, end[-1].word))
        fields->holds = HOLDS_SCRATCH;
    /* pretrained_epoch_3 and imagenet_best are of the training itself. */
    if (fields->holds == HOLDS_INPUT && (name_fields_ordering(fields) > fields->is_unsure ||
                                         fields->flags & (SAYS_LAST | SAYS_BEST)))
        fields->holds = HOLDS_MODEL;
    fields->shape = g_string_free(shape, FALSE);
    fields->qualifier = g_string_free(qualifier, FALSE);
}

void name_fields_clear(NameFields *fields)
{
    g_free(fields->shape);
    g_free(fields->qualifier);
}

const Field *name_fields_find(const NameFields *fields, FieldKind kind)
{
    for (unsigned i = 0; i < fields->count; i++)
        if (fields->fields[i].kind == kind)
            return &fields->fields[i];
    return NULL;
}

unsigned name_fields_ordering(const NameFields *fields)
{
    unsigned count = 0;
    for (unsigned i = 0; i < fields->count; i++)
        count += fields->fields[i].kind <= FIELD_NUMBER;
    return count;
}

char *name_fields_key(const NameFields *fields, unsigned kinds)
{
    GString *key = g_string_new(NULL);
    for (unsigned i = 0; i < fields->count; i++)
        if (kinds & 1U << fields->fields[i].kind)
            g_string_append_printf(key, " %" G_GINT64_FORMAT, fields->fields[i].value);
    return g_string_free(key, FALSE);
}
