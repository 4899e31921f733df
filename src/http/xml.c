#include "http/xml.h"

#include <expat.h>

#define PATH_LIMIT 1024

typedef struct {
    XML_Parser parser;
    GString *path; /* With a slash in front of every name. */
    GString *text;
    XmlVisit visit;
    void *data;
} Walk;

static void on_start(void *data, const char *name, G_GNUC_UNUSED const char **attributes)
{
    Walk *walk = data;
    g_string_append(g_string_append_c(walk->path, '/'), name);
    g_string_truncate(walk->text, 0);
    if (walk->path->len > PATH_LIMIT)
        XML_StopParser(walk->parser, XML_FALSE);
}

static void on_text(void *data, const char *text, int len)
{
    g_string_append_len(((Walk *)data)->text, text, len);
}

static void on_end(void *data, const char *name)
{
    Walk *walk = data;
    walk->visit(walk->path->str + 1, walk->text->str, walk->data);
    g_string_truncate(walk->path, walk->path->len - strlen(name) - 1);
    g_string_truncate(walk->text, 0);
}

/* No service sends one, and its entities could expand without bound. */
static void on_doctype(void *data, G_GNUC_UNUSED const char *name, G_GNUC_UNUSED const char *system,
                       G_GNUC_UNUSED const char *public, G_GNUC_UNUSED int has_subset)
{
    XML_StopParser(((Walk *)data)->parser, XML_FALSE);
}

bool xml_walk(const char *bytes, size_t len, XmlVisit visit, void *data, GError **error)
{
    /* A server that takes long sends spaces first, which XML forbids before its declaration. */
    for (; len > 0 && g_ascii_isspace(*bytes); len--)
        bytes++;
    g_autoptr(GString) path = g_string_new(NULL);
    g_autoptr(GString) text = g_string_new(NULL);
    Walk walk = {XML_ParserCreate(NULL), path, text, visit, data};
    if (!walk.parser)
        return fail(error, CKPT_ERROR_IO, "no memory to parse the server's reply");
    XML_SetUserData(walk.parser, &walk);
    XML_SetElementHandler(walk.parser, on_start, on_end);
    XML_SetCharacterDataHandler(walk.parser, on_text);
    XML_SetStartDoctypeDeclHandler(walk.parser, on_doctype);
    bool sound = len <= INT_MAX && XML_Parse(walk.parser, bytes, (int)len, XML_TRUE);
    XML_ParserFree(walk.parser);
    return sound || fail(error, CKPT_ERROR_IO, "the server's reply is not the XML expected");
}

typedef struct {
    const char *path;
    char *text;
} Search;

static void keep_first(const char *path, const char *text, void *data)
{
    Search *search = data;
    if (!search->text && g_str_equal(path, search->path))
        search->text = g_strdup(text);
}

char *xml_find(const char *bytes, size_t len, const char *path)
{
    Search search = {.path = path};
    xml_walk(bytes, len, keep_first, &search, NULL);
    return search.text;
}
