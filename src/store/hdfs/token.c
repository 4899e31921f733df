/*
 *   "HDTS" 0  count  (alias identifier password kind service)...  secret keys
 *       Numbers are Hadoop's variable-length integers; each field is a length and its bytes.
 *   "HDTS" 1  length  protobuf { 1: { 1: alias, 2: { 1: identifier ... 4: service } }... }
 *
 * WebHDFS takes a token's four fields as in the first form, in URL-safe base64 without padding.
 * The service is "ha-hdfs:NAMESERVICE" (or ha-webhdfs, ha-swebhdfs), or else "HOST:PORT".
 */
#include "store/hdfs/token.h"

#include "base/text.h"

#include <sys/stat.h>

#define FILE_LIMIT (1 << 20)
#define MAGIC "HDTS"

typedef struct {
    const uint8_t *at;
    size_t len;
} Span;

enum { IDENTIFIER, PASSWORD, KIND, SERVICE, FIELD_COUNT };

typedef struct {
    Span fields[FIELD_COUNT];
} Token;

typedef bool (*TakeNumber)(Span *from, uint64_t *number);

static bool take(Span *from, uint64_t len, Span *part)
{
    if (len > from->len)
        return false;
    *part = (Span){from->at, len};
    *from = (Span){from->at + len, from->len - len};
    return true;
}

/* One byte up to 127; else 0x90 less the count of big-endian bytes that follow. */
static bool take_hadoop_number(Span *from, uint64_t *number)
{
    Span first, rest;
    if (!take(from, 1, &first))
        return false;
    *number = *first.at;
    if (*first.at < 0x80)
        return true;
    if (*first.at < 0x88 || *first.at >= 0x90 || !take(from, 0x90U - *first.at, &rest))
        return false;
    *number = 0;
    for (size_t i = 0; i < rest.len; i++)
        *number = *number << 8 | rest.at[i];
    return true;
}

static bool take_protobuf_number(Span *from, uint64_t *number)
{
    *number = 0;
    Span byte;
    for (unsigned shift = 0; shift < 64 && take(from, 1, &byte); shift += 7) {
        *number |= (uint64_t)(*byte.at & 0x7f) << shift;
        if (*byte.at < 0x80)
            return true;
    }
    return false;
}

static bool take_field(Span *from, TakeNumber take_number, Span *field)
{
    uint64_t len;
    return take_number(from, &len) && take(from, len, field);
}

static bool parse_writable(Span rest, GArray *tokens)
{
    uint64_t count;
    if (!take_hadoop_number(&rest, &count))
        return false;
    for (Span alias; count > 0; count--) {
        Token token;
        if (!take_field(&rest, take_hadoop_number, &alias))
            return false;
        for (int i = 0; i < FIELD_COUNT; i++)
            if (!take_field(&rest, take_hadoop_number, &token.fields[i]))
                return false;
        g_array_append_val(tokens, token);
    }
    return true;
}

/* Every field of these messages has a length. */
static bool take_tagged(Span *message, uint64_t *tag, Span *field)
{
    if (!take_protobuf_number(message, tag) || *tag % 8 != 2)
        return false;
    *tag /= 8;
    return take_field(message, take_protobuf_number, field);
}

static bool split_message(Span message, Span fields[FIELD_COUNT])
{
    for (uint64_t tag; message.len > 0;) {
        Span field;
        if (!take_tagged(&message, &tag, &field))
            return false;
        if (tag >= 1 && tag <= FIELD_COUNT)
            fields[tag - 1] = field;
    }
    return true;
}

static bool parse_protobuf(Span rest, GArray *tokens)
{
    Span message;
    if (!take_field(&rest, take_protobuf_number, &message))
        return false;
    for (uint64_t tag; message.len > 0;) {
        Span pair, parts[FIELD_COUNT] = {0};
        Token token = {0};
        if (!take_tagged(&message, &tag, &pair) || !split_message(pair, parts) ||
            !split_message(parts[1], token.fields))
            return false;
        if (tag == 1)
            g_array_append_val(tokens, token);
    }
    return true;
}

static bool parse(Span file, GArray *tokens)
{
    Span magic, version;
    if (!take(&file, strlen(MAGIC), &magic) || memcmp(magic.at, MAGIC, magic.len) != 0 ||
        !take(&file, 1, &version) || *version.at > 1)
        return false;
    return *version.at ? parse_protobuf(file, tokens) : parse_writable(file, tokens);
}

static char *encode(const Token *token)
{
    g_autoptr(GString) bytes = g_string_new(NULL);
    for (const Span *field = token->fields; field < token->fields + FIELD_COUNT; field++) {
        unsigned count = (g_bit_storage(field->len) + 7) / 8;
        if (field->len >= 0x80)
            g_string_append_c(bytes, (char)(0x90 - count));
        while (count-- > 0)
            g_string_append_c(bytes, (char)(field->len >> 8 * count));
        g_string_append_len(bytes, (const char *)field->at, (gssize)field->len);
    }
    char *text = g_base64_encode((const guchar *)bytes->str, bytes->len);
    text[strcspn(text, "=")] = '\0';
    return g_strdelimit(g_strdelimit(text, "+", '-'), "/", '_');
}

static char *field_text(const Token *token, int index)
{
    Span field = token->fields[index];
    return g_ascii_strdown(field.len ? (const char *)field.at : "", (gssize)field.len);
}

/* 0 if the token is for something else. The port may be that of RPC, so it only breaks a tie. */
static int fitness(const Token *token, const Namenodes *namenodes, GPtrArray *host_names)
{
    static Pattern kinds = {.source = "^(hdfs_delegation_token|s?webhdfs delegation)$"};
    g_autofree char *kind = field_text(token, KIND), *service = field_text(token, SERVICE);
    char *colon = strrchr(service, ':');
    if (!colon || !pattern_matches(&kinds, kind))
        return 0;
    if (g_str_has_prefix(service, "ha-") && namenodes->service &&
        g_ascii_strcasecmp(colon + 1, namenodes->service) == 0)
        return 3;
    g_autofree char *host = g_strndup(service, (size_t)(colon - service));
    int best = 0;
    for (guint i = 0; i < host_names->len; i++)
        if (g_strv_contains(host_names->pdata[i], host))
            best = MAX(best, g_str_has_suffix(namenodes->origins->pdata[i], colon) ? 2 : 1);
    return best;
}

static char *choose(GArray *tokens, const Namenodes *namenodes)
{
    g_autoptr(GPtrArray) host_names = g_ptr_array_new_with_free_func((GDestroyNotify)g_strfreev);
    for (guint i = 0; i < namenodes->origins->len; i++)
        g_ptr_array_add(host_names, webhdfs_host_names(namenodes->origins->pdata[i]));
    const Token *chosen = NULL;
    int best = 0;
    for (guint i = 0; i < tokens->len; i++) {
        const Token *token = &g_array_index(tokens, Token, i);
        int fit = fitness(token, namenodes, host_names);
        if (fit > best) {
            best = fit;
            chosen = token;
        }
    }
    return chosen ? encode(chosen) : NULL;
}

bool webhdfs_token_read(const char *path, const Namenodes *namenodes, char **token, GError **error)
{
    static Pattern url_form = {.source = "^[\\w-]+=*$"};
    g_autofree char *bytes = NULL;
    gsize len;
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode) || status.st_size > FILE_LIMIT ||
        !g_file_get_contents(path, &bytes, &len, NULL))
        return fail(error, CKPT_ERROR_USAGE,
                    "%s: is not a readable file of at most %d MiB; "
                    "check HADOOP_TOKEN_FILE_LOCATION",
                    path, FILE_LIMIT >> 20);
    g_autoptr(GArray) tokens = g_array_new(FALSE, FALSE, sizeof(Token));
    if (parse((Span){(const uint8_t *)bytes, len}, tokens)) {
        *token = choose(tokens, namenodes);
        return true;
    }
    g_autofree char *text =
        g_str_has_prefix(bytes, MAGIC) ? NULL : text_decode(path, bytes, len, NULL);
    if (!text || !pattern_matches(&url_form, g_strstrip(text)))
        return fail(error, CKPT_ERROR_USAGE,
                    "%s: is damaged, or is not a Hadoop token file; write it with hdfs fetchdt",
                    path);
    *token = g_steal_pointer(&text);
    return true;
}
