/* The secrets that an address may hold: a user's password, and a query with a signature. */
#pragma once

/* Overwrites them with "*" in `text`, which may hold addresses, also mistyped ones. */
void secret_hide(char *text);
/* The same in each word of a message. */
void secret_hide_words(char *message);
