#include "base/json_scanner.h"

static void skip_space(Scanner *scanner)
{
    while (scanner->at < scanner->end && g_ascii_isspace(*scanner->at))
        scanner->at++;
}

static char peek(const Scanner *scanner)
{
    return !scanner->failed && scanner->at < scanner->end ? *scanner->at : '\0';
}

/* No NUL belongs in JSON, so one stands for the end as well. */
static char take(Scanner *scanner)
{
    char c = peek(scanner);
    scanner->failed |= c == '\0';
    scanner->at += c != '\0';
    return c;
}

bool scanner_accept(Scanner *scanner, const char *word)
{
    skip_space(scanner);
    size_t len = strlen(word);
    if (peek(scanner) != word[0] || len > (size_t)(scanner->end - scanner->at) ||
        memcmp(scanner->at, word, len) != 0)
        return false;
    scanner->at += len;
    return true;
}

static void expect(Scanner *scanner, char c)
{
    skip_space(scanner);
    if (take(scanner) != c)
        scanner->failed = true;
}

bool scanner_is_done(Scanner *scanner)
{
    skip_space(scanner);
    return !scanner->failed && scanner->at == scanner->end;
}

bool scanner_next(Scanner *scanner, const char *brackets, size_t index)
{
    if (index == 0)
        expect(scanner, brackets[0]);
    if (scanner_accept(scanner, brackets + 1))
        return false;
    if (index > 0)
        expect(scanner, ',');
    return !scanner->failed;
}

static gunichar take_hex(Scanner *scanner)
{
    gunichar unit = 0;
    for (int i = 0; i < 4; i++) {
        int digit = g_ascii_xdigit_value(take(scanner));
        scanner->failed |= digit < 0;
        unit = unit << 4 | (digit & 15);
    }
    return unit;
}

static gunichar take_escape(Scanner *scanner)
{
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    char letter = take(scanner);
    if (letter != 'u') {
        const char *found = strchr(letters, letter);
        scanner->failed |= !found;
        return found ? (gunichar)meanings[found - letters] : 0;
    }
    gunichar high = take_hex(scanner);
    if ((high & 0xfc00) != 0xd800)
        return high;
    expect(scanner, '\\');
    expect(scanner, 'u');
    gunichar low = take_hex(scanner);
    scanner->failed |= (low & 0xfc00) != 0xdc00;
    return 0x10000 + ((high & 0x3ff) << 10 | (low & 0x3ff));
}

void scanner_string(Scanner *scanner, GString *out)
{
    g_string_truncate(out, 0);
    expect(scanner, '"');
    for (char c = take(scanner); c != '"' && !scanner->failed; c = take(scanner)) {
        if (c == '\\')
            g_string_append_unichar(out, take_escape(scanner));
        else
            g_string_append_c(out, c);
    }
}

void scanner_key(Scanner *scanner, GString *out)
{
    scanner_string(scanner, out);
    expect(scanner, ':');
}

uint64_t scanner_size(Scanner *scanner)
{
    skip_space(scanner);
    scanner->failed |= !g_ascii_isdigit(peek(scanner));
    uint64_t size = 0;
    while (g_ascii_isdigit(peek(scanner))) {
        uint64_t digit = (uint64_t)(take(scanner) - '0');
        scanner->failed |= size > (INT64_MAX - digit) / 10;
        size = size * 10 + digit;
    }
    return scanner->failed ? 0 : size;
}

void scanner_skip(Scanner *scanner)
{
    g_autoptr(GString) ignored = g_string_new(NULL);
    for (size_t depth = 0; !scanner->failed;) {
        char c = peek(scanner);
        bool closes = c == '}' || c == ']';
        if (depth == 0 && (closes || c == ','))
            return;
        if (c == '"')
            scanner_string(scanner, ignored);
        else
            take(scanner);
        depth += c == '{' || c == '[';
        depth -= closes;
    }
}
