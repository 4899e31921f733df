#include "base/secret.h"

#include "base/text.h"

/* A password that is not encoded may hold any character, so it runs to the last "@". */
static Pattern secrets[] = {
    {.source = "s3://([^=@/]*:.*)@"},
    {.source = "hdfs://([^@/]*:[^/]*)@"},
    {.source = "(?<![\\w/.:]|endpoint=)(?!s3:|\\w*hdfs:)[a-z]*(?::/+|;?//)((?:[^/@]*[:@].*|[^/"
               "@]+)(?<!/))@"},
    {.source = "(?:^|=)([^/:@=]+:[^/].*(?<!/))@"}, /* Without a scheme. */
    {.source = "(?:\\bh?t+ps?\\b|//|\\w(?:\\.\\w+|:\\d+)/|\\*@)[^?]*\\?(.+)"},
};

void secret_hide(char *text)
{
    for (size_t i = 0; i < G_N_ELEMENTS(secrets); i++) {
        g_autoptr(GMatchInfo) match = NULL;
        int start, end;
        if (g_regex_match(pattern_regex(&secrets[i]), text, 0, &match) &&
            g_match_info_fetch_pos(match, 1, &start, &end))
            memset(text + start, '*', (size_t)(end - start));
    }
}

void secret_hide_words(char *message)
{
    for (char *word = message, *end; *word; word = end + (*end != '\0')) {
        end = strchrnul(word, ' ');
        char after = *end;
        *end = '\0';
        secret_hide(word);
        *end = after;
    }
}
